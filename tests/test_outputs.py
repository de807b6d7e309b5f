"""The rule for output files: locking, destination checks and atomic publication."""

import errno
import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from besovbnn.files import compute_checksum
from besovbnn.outputs import OutputDirectory, lock_directory, stage_outputs


def publish_texts(out, texts, **options):
    with stage_outputs(out, "demo", texts, **options) as staging_directory:
        for name, text in texts.items():
            (staging_directory / name).parent.mkdir(exist_ok=True)
            (staging_directory / name).write_text(text)


def read_texts(out):
    """Return the content of every file below `out` except the listing, by relative path."""
    paths = [path for path in out.rglob("*") if path.is_file() and path.name != ".demo.json"]
    return {path.relative_to(out).as_posix(): path.read_text() for path in paths}


def acquire_and_release(directory):
    with lock_directory(directory):
        pass


def test_lock_leaves_no_lock_file_and_no_new_empty_directory(tmp_path):
    with lock_directory(tmp_path / "a" / "b"):
        assert (tmp_path / "a" / "b").is_dir()
    acquire_and_release(tmp_path)
    assert list(tmp_path.iterdir()) == []


def test_lock_is_reentrant_and_excludes_other_threads(tmp_path):
    with ThreadPoolExecutor(1) as executor:
        with lock_directory(tmp_path):
            acquire_and_release(tmp_path / ".." / tmp_path.name)
            with pytest.raises(ValueError, match="in use by another besovbnn run"):
                executor.submit(acquire_and_release, tmp_path).result()
        executor.submit(acquire_and_release, tmp_path).result()


def test_killed_process_excludes_others_only_while_alive(tmp_path):
    script = (
        "import sys; from besovbnn.outputs import stage_outputs\n"
        "with stage_outputs(sys.argv[1], 'demo', []) as staging_directory:\n"
        "    (staging_directory / 'partial').touch(); print(flush=True); input()"
    )
    command = [sys.executable, "-c", script, tmp_path]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        with pytest.raises(ValueError, match="in use by another besovbnn run"):
            publish_texts(tmp_path, {"a": "1"})
        process.kill()
    publish_texts(tmp_path, {"a": "1"})
    assert read_texts(tmp_path) == {"a": "1"}


@pytest.mark.parametrize(("function", "code"), [("open", errno.EROFS), ("fsync", errno.ENOSPC)])
def test_read_only_or_full_directory_is_rejected_on_entry(tmp_path, monkeypatch, function, code):
    def raise_os_error(*args, **kwargs):
        raise OSError(code, os.strerror(code))

    with monkeypatch.context() as patch:
        patch.setattr(os, function, raise_os_error)
        with pytest.raises(ValueError, match=f"cannot write to .*new: {os.strerror(code)}"):
            stage_outputs(tmp_path / "new", "demo", []).__enter__()
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(("out", "name"), [("file", "a"), ("file/sub", "a"), (".", "file/a")])
def test_file_in_place_of_a_directory_is_rejected_on_entry(tmp_path, out, name):
    (tmp_path / "file").write_text("user")
    with pytest.raises(ValueError, match=r"(?i)not a directory"):
        stage_outputs(tmp_path / out, "demo", [name]).__enter__()


def test_rerun_replaces_outputs_and_deletes_only_unedited_stale_files(tmp_path):
    (tmp_path / "notes").write_text("user")
    publish_texts(tmp_path, {"a": "1", "sub/stale": "1", "edited": "1"})
    (tmp_path / "edited").write_text("user")
    publish_texts(tmp_path, {"a": "2"})
    assert read_texts(tmp_path) == {"a": "2", "edited": "user", "notes": "user"}


@pytest.mark.parametrize("name", ["edited", "unlisted", "dangling_link"])
def test_user_file_is_rejected_on_entry(tmp_path, name):
    publish_texts(tmp_path, {"edited": "1"})
    (tmp_path / "edited").write_text("user")
    (tmp_path / "unlisted").write_text("user")
    (tmp_path / "dangling_link").symlink_to("missing")
    with pytest.raises(ValueError, match=f"{name} was not written by"):
        stage_outputs(tmp_path, "demo", [name]).__enter__()


def test_user_file_created_during_the_work_is_preserved(tmp_path):
    with pytest.raises(ValueError, match="b was not written by"):  # noqa: SIM117
        with stage_outputs(tmp_path, "demo", []) as staging_directory:
            (staging_directory / "a").write_text("1")
            (staging_directory / "b").write_text("1")
            (tmp_path / "b").write_text("user")
    assert read_texts(tmp_path) == {"b": "user"}


def test_files_of_another_owner_are_neither_replaced_nor_deleted(tmp_path):
    publish_texts(tmp_path, {"a": "1"}, owner="first")
    publish_texts(tmp_path, {"b": "2"}, owner="second")
    with pytest.raises(ValueError, match="a belongs to 'first', not to 'second'"):
        publish_texts(tmp_path, {"a": "2"}, owner="second")
    publish_texts(tmp_path, {"a": "3"}, owner="first")
    assert read_texts(tmp_path) == {"a": "3", "b": "2"}


def test_is_replaceable_applies_only_to_files_without_a_listed_checksum(tmp_path):
    (tmp_path / "a").write_text("old")
    publish_texts(tmp_path, {"a": "1"}, is_replaceable=lambda path: path.read_text() == "old")
    (tmp_path / "a").write_text("user")
    with pytest.raises(ValueError, match="edited since"):
        publish_texts(tmp_path, {"a": "2"}, is_replaceable=lambda path: True)


@settings(max_examples=30, derandomize=True, deadline=None)
@given(st.lists(st.integers(0, 4), min_size=1, max_size=3))
def test_interrupted_publication_loses_no_file_and_allows_a_retry(tmp_path_factory, rename_limits):
    out, rename = tmp_path_factory.mktemp("out"), Path.replace
    publish_texts(out, dict.fromkeys("abc", "old"))
    for attempt, rename_limit in enumerate(rename_limits):
        renames = [rename] * rename_limit  # the next rename raises IndexError
        with pytest.MonkeyPatch.context() as patch, pytest.raises(IndexError):
            patch.setattr(Path, "replace", lambda *paths, renames=renames: renames.pop()(*paths))
            publish_texts(out, dict.fromkeys("abd", str(attempt)))
        assert read_texts(out).keys() >= {"a", "b"}
    publish_texts(out, {"a": "new", "b": "new"})
    assert read_texts(out) == {"a": "new", "b": "new"}


def test_format_1_listing_is_migrated_and_cannot_name_files_outside_its_directory(tmp_path):
    (out := tmp_path / "out").mkdir()
    names = ["a", "stale", "../outside"]
    for name in names:
        (out / name).write_text("old")
    files = dict.fromkeys(names, compute_checksum(out / "a"))
    (out / ".demo.json").write_text(json.dumps({"format": 1, "files": files}))
    publish_texts(out, {"a": "new"}, owner="study")
    assert read_texts(tmp_path) == {"out/a": "new", "outside": "old"}
    assert json.loads((out / ".demo.json").read_text())["format"] == 2


@pytest.mark.parametrize(
    "content",
    [
        b"{}",
        b"[]",
        b"",
        b"\xff",
        b'{"format": 3, "files": []}',
        b'{"format": 2, "files": [1]}',
        b'{"drawn": null, "files": [1]}',
    ],
)
def test_malformed_listing_raises_value_error_with_its_path(tmp_path, content):
    (tmp_path / ".demo.json").write_bytes(content)
    with pytest.raises(ValueError, match=r"\.demo\.json is not a valid listing"):
        publish_texts(tmp_path, {"a": "1"})


def test_is_up_to_date_requires_the_same_version_and_intact_files(tmp_path):
    directory = OutputDirectory(tmp_path, "demo")
    assert not directory.is_up_to_date("1")
    with directory.stage([], version="1") as staging_directory:
        (staging_directory / "a").write_text("1")
    assert directory.is_up_to_date("1")
    assert not directory.is_up_to_date("2")
    (tmp_path / "a").unlink()
    assert not directory.is_up_to_date("1")
