import os
import pwd

import pytest

from evhdr_ros.backends import BackendOptions, cache
from evhdr_ros.backends.cache import CacheEntry


@pytest.fixture(autouse=True)
def use_empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))


def create_entry(gpu_name="GPU A", **options):
    return CacheEntry("engine", BackendOptions(**options), (32, 32), gpu_name)


def test_entry_is_reused_only_for_the_same_key():
    assert create_entry().get_or_create(lambda: b"first") == b"first"
    assert create_entry().get_or_create(lambda: b"second") == b"first"
    assert create_entry("GPU B").read_content() is None
    assert create_entry(lookahead=False).read_content() is None


@pytest.mark.parametrize("corrupt", [lambda data: b"", lambda data: data[:-1], lambda data: bytes(len(data))])
def test_corrupt_entry_is_replaced(corrupt):
    entry = create_entry()
    entry.write_content(b"first")
    entry.path.write_bytes(corrupt(entry.path.read_bytes()))
    assert entry.get_or_create(lambda: b"second") == entry.read_content() == b"second"


def test_unwritable_cache_directory_only_logs_a_warning(tmp_path, caplog):
    (tmp_path / "evhdr").touch()  # permission bits would not stop root
    assert create_entry().get_or_create(lambda: b"content") == b"content"
    assert "set XDG_CACHE_HOME" in caplog.text


def test_failed_write_leaves_no_partial_file():
    entry = create_entry()
    entry.path.mkdir(parents=True)
    assert entry.get_or_create(lambda: b"content") == b"content"
    assert list(entry.path.parent.iterdir()) == [entry.path]


def test_missing_home_directory_only_logs_a_warning(monkeypatch, caplog):
    monkeypatch.delenv("XDG_CACHE_HOME")
    monkeypatch.delenv("HOME", raising=False)
    monkeypatch.setattr(pwd, "getpwuid", {}.__getitem__)  # as in a container whose user ID has no account
    assert create_entry().get_or_create(lambda: b"content") == b"content"
    assert "set XDG_CACHE_HOME" in caplog.text


def test_eviction_deletes_only_the_oldest_entries(tmp_path, monkeypatch):
    monkeypatch.setattr(cache, "MAX_ENTRY_COUNT", 2)
    unrelated_path = tmp_path / "evhdr/notes.txt"
    unrelated_path.parent.mkdir()
    unrelated_path.touch()
    os.utime(unrelated_path, (0, 0))
    entries = [create_entry(f"GPU {index}") for index in range(3)]
    for index, entry in enumerate(entries, 1):
        entry.write_content(b"content")
        os.utime(entry.path, (index, index))
    assert set(unrelated_path.parent.iterdir()) == {unrelated_path, entries[1].path, entries[2].path}


@pytest.fixture
def compile_kernel(tmp_path, monkeypatch):
    """A function that compiles a kernel for an Ampere GPU, and returns its binary and whether it was a cache hit."""
    triton = pytest.importorskip("triton", "3.6")
    from triton.backends.compiler import GPUTarget

    from evhdr_ros.backends.triton.kernel_cache import FALLBACK_DIRECTORY_VARIABLE, VerifiedCacheManager

    source_path = tmp_path / "kernel.ttir"
    source_path.write_text("module { tt.func public @kernel(%pointer: !tt.ptr<f32>) { tt.return } }")
    monkeypatch.setenv(FALLBACK_DIRECTORY_VARIABLE, str(tmp_path / "fallback"))
    cache_hits = []

    def compile_source():
        binary = triton.compile(str(source_path), GPUTarget("cuda", 87, 32)).asm["cubin"]
        assert binary.startswith(b"\x7fELF")
        return binary, cache_hits[-1]

    with triton.knobs.cache.scope(), triton.knobs.compilation.scope():
        triton.knobs.cache.dir = str(tmp_path / "triton")
        triton.knobs.cache.manager_class = VerifiedCacheManager
        triton.knobs.compilation.listener = lambda cache_hit, **_: cache_hits.append(cache_hit)
        yield compile_source


@pytest.mark.parametrize("pattern", ["*.cubin", "[!_]*.json", "__grp__*.json", "*.cubin.sha256"])
def test_triton_recompiles_a_truncated_cache_file(compile_kernel, tmp_path, pattern):
    binary, _ = compile_kernel()
    (path,) = (tmp_path / "triton").glob(f"*/{pattern}")
    path.write_bytes(b"")
    assert [compile_kernel(), compile_kernel()] == [(binary, False), (binary, True)]


def test_triton_uses_fallback_if_cache_directory_cannot_be_created(compile_kernel, tmp_path):
    (tmp_path / "triton").touch()
    assert [compile_kernel()[1], compile_kernel()[1]] == [False, True]


def test_triton_uses_fallback_if_cache_file_cannot_be_replaced(compile_kernel, tmp_path):
    binary, _ = compile_kernel()
    (path,) = (tmp_path / "triton").glob("*/*.cubin")
    path.unlink()
    path.mkdir()
    assert compile_kernel() == (binary, False)
    assert compile_kernel()[0] == binary
