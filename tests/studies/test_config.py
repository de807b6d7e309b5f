"""Parsing and validating study files."""

import json
import math
import re
import unicodedata

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import besovbnn as bb
from besovbnn.studies.config import find_bundled_studies
from besovbnn.targets import embedded_target, wavelet_target
from tests.support.studies import create_small_study

OVERFULL_PRIOR = {"depth": 1, "width": 2, "sparsity": 8, "bound": 1}


def make_targets(**settings):
    return {"targets": {"t": settings}}


def make_methods(name, **settings):
    return {"methods": {name: settings}}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"replicate": 2}, "unknown key 'replicate': did you mean 'replicates'"),
        ({"noise_sd": math.nan}, "noise_sd must be positive"),
        ({"noise_sd": 1e-200}, "^noise_sd .* not 1e-200"),
        ({"noise_sd": 1e200}, r"^noise_sd .* not 1e\+200"),
        ({"noise_sd": "0.25"}, "^noise_sd must be a number"),
        ({"noise_sd": True}, "^noise_sd must be a number"),
        ({"replicates": 2.0}, "^replicates must be a whole number"),
        ({"sizes": [64, "128"]}, "^sizes must be a whole number"),
        ({"sampler": {"compare": 1}}, "^sampler: compare must be true or false"),
        ({"name": "two\nlines"}, "^name: a name must be printable"),
        ({"targets": {"t": 1}}, "^targets.t: must be a table"),
        ({"targets": {"\xe9": {"s": 1}, "e\u0301": {"s": 1}}}, "targets lists é more than once"),
        ({"format": 2, "new_key": 1}, "format is 2"),
        (make_targets(clasical="blocks"), "did you mean 'classical'"),
        (make_targets(classical="blocks", standardise="no"), "standardise must be true or false"),
        (make_targets(s=1, levels=4, coordinates=[0]), "coordinates needs embed"),
        (make_methods("mine", functon="m.py:f"), "did you mean 'function'"),
        (make_methods("spike_slab", space={"s": "4"}), "^methods.spike_slab: space: s must be a"),
        (make_methods("spike_slab", constants={"width": 1e308}), "^methods.spike_slab on dense"),
        (make_methods("adaptive", literal={"scale": 1}), "literal: rate is missing"),
        ({"sizes": [64, 2**30]}, "sizes is 1073741824, past the limit"),
        ({"sizes": [64, 64]}, "sizes lists 64 more than once"),
        ({"sizes": 64}, "sizes must be a list"),
        ({"replicates": 10**9}, "number of cells is .* past the limit"),
        ({"design": "unifrom"}, "did you mean 'uniform'"),
        ({"sampler": {"chain": 2}}, "sampler: .* did you mean 'chains'"),
        ({"targets": {}}, "targets must hold at least one"),
        ({"targets": {"=1+1": {"s": 1}}}, "spreadsheet formula"),
        (make_targets(s=0.4, p=1), "targets.t: s = 0.4 is outside the theorem"),
        (make_targets(p=1), "targets.t: s is missing"),
        (make_targets(classical="block"), "did you mean 'blocks'"),
        (
            make_targets(classical="blocks", seeds=[0, 1]),
            "seeds does not apply to a classical target",
        ),
        (make_targets(s=1, embed=4, levels=4), "methods.wavelet on t .* dim is 4"),
        (make_targets(s=1, embed=9) | {"sizes": [2**20]}, "methods.kernel on t .* past the limit"),
        (make_targets(function="absent.py:f"), "cannot load absent.py"),
        (make_targets(function=lambda x: x[:5]), "targets.t: function must map shape"),
        (make_targets(function=lambda x: x * math.nan), "targets.t: .* NaN"),
        (make_targets(function=lambda x: x[:, 1]), "targets.t: function .* raised IndexError"),
        (make_methods("spikeslab"), "did you mean 'spike_slab'"),
        (make_methods("kernel", draws=9), "draws does not apply to the kind 'kernel'"),
        (make_methods("kernel", bandwidth=-1), "bandwidth must be positive"),
        (
            make_methods("spike_slab", prior=OVERFULL_PRIOR),
            "methods.spike_slab on dense .*sparsity",
        ),
        (make_methods("spike_slab", prior={"depth": 2}), "prior: width is missing"),
        (make_methods("relaxed", constants={"widht": 2}), "constants: .* did you mean 'width'"),
        (make_methods("adaptive", space={"s": 1}), "space does not apply"),
        (make_targets(function=np.sin) | make_methods("spike_slab"), "the target has no space"),
    ],
)
def test_invalid_study_raises_one_line_error_before_writing(change, message, tmp_path):
    with pytest.raises(ValueError, match=message) as caught:
        bb.run_study(create_small_study(**change), tmp_path / "out")
    assert "\n" not in str(caught.value)
    assert not (tmp_path / "out").exists()


TOML_VALUES = st.recursive(
    st.booleans() | st.integers(-2, 3) | st.floats() | st.text(max_size=3) | st.dates(),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.just("s"), inner),
    max_leaves=3,
)
KEY_PATHS = [
    *["sizes", "replicates", "noise_sd", "design", "seed", "multiples", "name", "format"],
    *["sampler", "targets", "methods", "targets.t", "methods.kernel", "methods.kernel.kind"],
    *(f"targets.t.{key}" for key in ("p", "dim", "kind", "seeds", "wavelet", "embed")),
    *(f"methods.kernel.{key}" for key in ("degree", "bandwidth")),
    *(f"methods.spike_slab.{key}" for key in ("space", "constants", "prior", "draws")),
]


@settings(derandomize=True, deadline=None, max_examples=200, database=None)
@given(st.sampled_from(KEY_PATHS), TOML_VALUES)
def test_arbitrary_value_loads_or_raises_one_line_error(key_path, value):
    study = create_small_study(
        targets={"t": {"s": 1, "levels": 3}}, methods={"kernel": {}, "spike_slab": {}}
    )
    *parents, key = key_path.split(".")
    entry = study
    for parent in parents:
        entry = entry[parent]
    entry[key] = value
    try:
        assert bb.load_study(study).cells()
    except ValueError as error:
        assert "\n" not in str(error)


def test_bundled_studies_load():
    names = find_bundled_studies()
    assert names.keys() >= {"smoke", "quick", "rates", "plane", "cube", "intrinsic"}
    assert [bb.load_study(name).name for name in names] == list(names)
    with pytest.raises(ValueError, match="did you mean 'quick'"):
        bb.load_study("quik")


def test_file_with_bom_and_crlf_loads_and_syntax_error_quotes_its_line(tmp_path):
    path = tmp_path / "étude.toml"
    text = 'sizes = [64]\r\n[targets."größe"]\r\nclassical = "bumps"\r\n[methods.kernel]\r\n'
    path.write_bytes(text.encode("utf-8-sig"))
    study = bb.load_study(path)
    assert (study.name, study.sizes, study.targets[0].label) == ("étude", (64,), "größe")
    path.write_text("sizes = [64]\nnoise_sd = 0,25\n")
    with pytest.raises(ValueError, match=f"{re.escape(str(path))}: .*line 2.*noise_sd = 0,25"):
        bb.load_study(path)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        (unicodedata.normalize("NFD", "Hölder"), "Hölder"),
        ("pasted\N{NO-BREAK SPACE}name", "pasted name"),
        ("👩\N{ZERO WIDTH JOINER}💻", "👩\N{ZERO WIDTH JOINER}💻"),
    ],
)
def test_names_and_labels_are_normalised(name, expected):
    study = bb.load_study(create_small_study(name=name, methods={name: {"kind": "kernel"}}))
    assert study.name == study.methods[0].label == expected


def test_settings_hold_only_the_given_options_and_sampler_defaults():
    methods = {"kernel": {}, "spike_slab": {"draws": np.int64(30), "space": {"s": 4}}}
    study = create_small_study(
        methods=methods, sizes=np.array([128, 64]), sampler={"draws": 20, "chains": 2}
    )
    stored = bb.load_study(study).settings()
    assert stored["sizes"] == [64, 128]
    assert json.dumps([stored["targets"], stored["methods"]]) == (
        '[{"dense": {"s": 1, "levels": 8}}, {"kernel": {"kind": "kernel"}, '
        '"spike_slab": {"kind": "spike_slab", "chains": 2, "draws": 30, "space": {"s": 4}}}]'
    )


def test_settings_round_trip_preserves_cell_keys():
    study = bb.load_study(
        create_small_study(
            targets={"a": {"s": 1, "p": math.inf, "levels": 4, "seeds": [3, 4]}},
            methods={"wide": {"kind": "spike_slab", "constants": {"width": 16}}},
            sampler={"draws": 20},
        )
    )
    reloaded = bb.load_study(study.settings())
    assert [cell.key for cell in reloaded.cells()] == [cell.key for cell in study.cells()]


def test_target_instance_preserves_space_and_coordinates():
    inner = wavelet_target(bb.Besov(1.5), levels=5)
    embedded = embedded_target(inner, 4, [2])
    study = bb.load_study(
        create_small_study(**make_targets(function=embedded), **make_methods("kernel"))
    )
    built = study.targets[0].build(0)
    x = np.random.default_rng(0).random((9, 4))
    assert (built.space, built.sup_norm) == (embedded.space, embedded.sup_norm)
    np.testing.assert_array_equal(built(x), embedded(x))
