import resource
import runpy
import shutil
import sys
from types import ModuleType

import numba
import pytest

from evhdr_ros.jit import cache, kernel

CORRUPTIONS = {
    "empty": lambda content: b"",
    "truncated": lambda content: content[: len(content) // 2],
    "overwritten": lambda content: bytes(reversed(content)),
    # Still a valid pickle, so only a checksum detects it.
    "invalid_object_code": lambda content: content.replace(b"\x7fELF", bytes(4)),
}


@pytest.fixture
def cache_directory(tmp_path, monkeypatch):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path / "cache"))
    cache._warn_cache_unwritable.cache_clear()
    return tmp_path / "cache"


@pytest.fixture
def import_kernel(tmp_path, monkeypatch, cache_directory):
    """Return a function that creates a new dispatcher from a source file, as a new process does."""
    monkeypatch.setitem(sys.modules, "example_kernel", ModuleType("example_kernel"))

    def create_dispatcher(increment=1):
        path = tmp_path / "example_kernel.py"
        source = f"def add_increment(value):\n    return value + {increment}\n"
        if not path.exists() or path.read_text() != source:
            path.write_text(source)
        return kernel(runpy.run_path(str(path), run_name="example_kernel")["add_increment"])

    return create_dispatcher


def list_files(directory):
    return [path for path in directory.rglob("*") if path.is_file()]


def assert_cache_hit(dispatcher, value=41):
    assert dispatcher(value) == value + 1
    assert dispatcher.stats.cache_hits and not dispatcher.stats.cache_misses


@pytest.mark.parametrize("corruption", CORRUPTIONS)
def test_corrupt_entry_is_rebuilt(import_kernel, cache_directory, corruption):
    import_kernel()(41)
    [path] = list_files(cache_directory)
    path.write_bytes(CORRUPTIONS[corruption](path.read_bytes()))

    dispatcher = import_kernel()
    assert dispatcher(41) == 42
    assert dispatcher.stats.cache_misses
    assert_cache_hit(import_kernel())


def test_entry_of_another_signature_is_not_loaded(import_kernel, cache_directory):
    import_kernel()(41)
    [integer_path] = list_files(cache_directory)
    import_kernel()(0.5)
    [float_path] = set(list_files(cache_directory)) - {integer_path}
    shutil.copy(integer_path, float_path)

    assert import_kernel()(0.5) == 1.5
    assert_cache_hit(import_kernel(), 0.5)
    assert_cache_hit(import_kernel(), 41)


def test_source_edit_invalidates_entry(import_kernel):
    # Both constants are outside the bytecode, so the two functions have the same key.
    assert import_kernel(increment=1000)(1) == 1001
    assert import_kernel(increment=20000)(1) == 20001


def test_flush_deletes_entries(import_kernel, cache_directory):
    dispatcher = import_kernel()
    dispatcher(41)
    assert list_files(cache_directory)
    dispatcher._cache.flush()
    assert not list_files(cache_directory)


def test_kernels_run_and_warn_once_without_writable_directory(import_kernel, tmp_path, monkeypatch, caplog):
    # A regular file in place of each directory also blocks root, which ignores permissions.
    for name in ("cache", "__pycache__", "home"):
        (tmp_path / name).touch()
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "home"))

    assert [import_kernel()(41), import_kernel()(42)] == [42, 43]
    assert caplog.text.count("set NUMBA_CACHE_DIR") == 1


def test_kernel_runs_if_cache_directory_becomes_unwritable(import_kernel, cache_directory, caplog):
    dispatcher = import_kernel()
    shutil.rmtree(cache_directory)
    cache_directory.touch()

    assert dispatcher(41) == 42
    assert "set NUMBA_CACHE_DIR" in caplog.text


def test_failed_write_leaves_no_partial_file(import_kernel, cache_directory):
    dispatcher = import_kernel()
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1000, limits[1]))  # fails a write midway, as a full disk does
    try:
        result = dispatcher(41)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)

    assert result == 42
    assert not list_files(cache_directory)
