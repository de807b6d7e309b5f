"""The disk cache of compiled functions, on a small package that each test writes."""

import errno
import importlib
import pkgutil
import shutil
import sys

import numba
import numpy as np
import pytest
from numba.core import caching, codegen, config

import besovbnn
from besovbnn.numerics import fingerprint

SOURCES = {
    "__init__": "",
    "constants": """
from enum import IntEnum
from typing import NamedTuple
import numpy as np
SCALE = 2.0
OFFSET = 100.0
TABLE = np.array([1000.0])
class Code(IntEnum):
    FIRST = 10000
class Pair(NamedTuple):
    left: float; right: float
""",
    "callee": """
from besovbnn.numerics.jit import jit_no_alloc as compile_function
from sample_package import constants
from sample_package.constants import SCALE, TABLE, Code
def _transform(x):
    "A docstring."
    return SCALE * x + 10 + constants.OFFSET + TABLE[0] + Code.FIRST.value
transform = compile_function(_transform)
""",
    "caller": """
from besovbnn.numerics.jit import jit
from sample_package.callee import transform
@jit
def transform_left(pair):
    return transform(pair.left)
@jit
def transform_literals():
    return transform(1) + transform(2)
""",
}
EXPECTED = 11112.0  # transform(1)


@pytest.fixture
def package_directory(tmp_path, monkeypatch):
    directory = tmp_path / "sample_package"
    directory.mkdir()
    for name, source in SOURCES.items():
        (directory / f"{name}.py").write_text(source)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.setattr(config, "CACHE_DIR", "")
    return directory


def import_fresh_package():
    """Import the package as a new process would, with no compiled code in memory."""
    for name in [name for name in sys.modules if name.startswith("sample_package")]:
        del sys.modules[name]
    importlib.import_module("sample_package.caller")
    return sys.modules["sample_package"]


def run_fresh_caller():
    """Return the result of the caller after a fresh import, and whether it came from the cache."""
    package = import_fresh_package()
    function = package.caller.transform_left
    return function(package.constants.Pair(1.0, 3.0)), bool(function.stats.cache_hits)


def edit_source(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


@pytest.mark.parametrize(
    ("module", "old", "new", "change"),
    [
        ("callee", "+ 10 +", "+ 11 +", 1),
        ("constants", "SCALE = 2.0", "SCALE = 3.0", 1),
        ("constants", "OFFSET = 100.0", "OFFSET = 101.0", 1),
        ("constants", "[1000.0]", "[1001.0]", 1),
        ("constants", "FIRST = 10000", "FIRST = 10001", 1),
        ("constants", "left: float; right: float", "right: float; left: float", 4),
    ],
    ids=["function", "constant", "module-attribute", "array", "enum", "field-order"],
)
def test_edit_in_another_module_recompiles_the_caller(package_directory, module, old, new, change):
    assert run_fresh_caller() == (EXPECTED, False)
    edit_source(package_directory / f"{module}.py", old, new)
    assert run_fresh_caller() == (EXPECTED + change, False)


def test_edits_to_comments_and_unused_names_keep_the_cache(package_directory):
    run_fresh_caller()
    edit_source(package_directory / "callee.py", "A docstring.", "Another docstring.")
    edit_source(package_directory / "caller.py", "@jit", "# A comment.\n@jit")
    edit_source(package_directory / "constants.py", "SCALE =", "UNUSED = 1\nSCALE =")
    assert run_fresh_caller() == (EXPECTED, True)


def test_edit_after_import_does_not_cache_the_old_code_as_new(package_directory):
    package = import_fresh_package()
    edit_source(package_directory / "callee.py", "+ 10 +", "+ 11 +")
    assert package.callee.transform(1.0) == EXPECTED
    assert import_fresh_package().callee.transform(1.0) == EXPECTED + 1


def test_different_cpus_share_no_cache_file(package_directory, monkeypatch):
    def read_cache():
        return {path.name: path.read_bytes() for path in package_directory.glob("*/*.nb?")}

    run_fresh_caller()
    first_files = read_cache()
    monkeypatch.setattr(codegen.JITCPUCodegen, "magic_tuple", lambda self: ("another CPU",))
    assert run_fresh_caller() == (EXPECTED, False)
    assert first_files.items() < read_cache().items()
    assert len(read_cache()) == 2 * len(first_files)


def test_concurrent_writes_of_two_signatures_load_the_right_code(package_directory, tmp_path):
    """Two processes start on an empty cache. One writes its index last, and the other its code."""
    cache_directory, first_directory = package_directory / "__pycache__", tmp_path / "first"
    import_fresh_package().callee.transform(1.0)
    cache_directory.rename(first_directory)
    import_fresh_package().callee.transform(1)
    for path in first_directory.iterdir():
        if path.suffix == ".nbi" or not (cache_directory / path.name).exists():
            shutil.copy(path, cache_directory)
    transform = import_fresh_package().callee.transform
    assert transform(1.5) == EXPECTED + 1
    assert transform.signatures == [(numba.float64,)]
    assert transform.stats.cache_hits


def test_function_runs_without_a_writable_directory(package_directory, monkeypatch):
    blocking_file = package_directory / "__pycache__"  # permissions would not stop root
    blocking_file.touch()
    for name in ("HOME", "XDG_CACHE_HOME"):
        monkeypatch.setenv(name, str(blocking_file))
    with pytest.warns(UserWarning, match="NUMBA_CACHE_DIR"):
        assert run_fresh_caller() == (EXPECTED, False)


def test_function_runs_on_a_full_disk(package_directory, monkeypatch):
    def raise_disk_full(*arguments):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(caching.IndexDataCacheFile, "save", raise_disk_full)
    assert run_fresh_caller() == (EXPECTED, False)


def test_numba_cache_dir_is_used(package_directory, tmp_path, monkeypatch):
    monkeypatch.setattr(config, "CACHE_DIR", str(tmp_path / "cache"))
    run_fresh_caller()
    assert list((tmp_path / "cache").glob("*/*.nbc"))
    assert not (package_directory / "__pycache__").exists()


def test_other_libraries_keep_numbas_default_cache(package_directory):
    run_fresh_caller()
    assert config.CACHE_LOCATOR_CLASSES == ""
    (package_directory / "other.py").write_text("def get_one(): return 1")
    numba.njit(cache=True)(importlib.import_module("sample_package.other").get_one)()
    assert list(package_directory.glob("__pycache__/other.get_one-1.py*.nbi"))


def test_literal_arguments_compile_one_callee(package_directory):
    package = import_fresh_package()
    assert package.caller.transform_literals() == 2 * EXPECTED + 2
    assert package.callee.transform.callee.signatures == [(numba.int64,)]


def test_no_fingerprint_in_the_package_depends_on_a_memory_address(monkeypatch):
    """Such a fingerprint would differ between processes, so each would compile again."""
    decompose_value, labels = fingerprint._decompose_value, []

    def record_label(value, package):
        label, children = decompose_value(value, package)
        labels.append("" if isinstance(value, np.ndarray) else repr(label))
        return label, children

    monkeypatch.setattr(fingerprint, "_decompose_value", record_label)
    functions = [
        value
        for module in pkgutil.walk_packages(besovbnn.__path__, "besovbnn.")
        if "numerics.jit import"
        in module.module_finder.find_spec(module.name).loader.get_source(module.name)
        for value in list(vars(importlib.import_module(module.name)).values())
        if numba.extending.is_jitted(value)
    ]
    fingerprint.compute_fingerprint(functions, "besovbnn")
    assert len(functions) > 100
    assert [label for label in labels if " at 0x" in label] == []


def test_function_first_called_from_compiled_code_is_callable_from_python(package_directory):
    for _ in range(2):  # compiled, then loaded from the cache
        package = import_fresh_package()
        assert package.caller.transform_left(package.constants.Pair(1.0, 3.0)) == EXPECTED
        assert not package.callee.transform.signatures
        assert package.callee.transform(1.0) == EXPECTED
