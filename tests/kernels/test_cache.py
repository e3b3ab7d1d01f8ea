import errno
import importlib.util
import os
from pathlib import Path

import numpy as np
import pytest

SOURCE = "from oplab_kernels.cpu.launch import loop\n@loop\ndef twice(x):\n    return x + x\n"


@pytest.fixture
def load(tmp_path):
    """Each call is as a new process's."""
    (path := tmp_path / "loops.py").write_text(SOURCE)

    def load():
        spec = importlib.util.spec_from_file_location(__name__, path)
        spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
        return module.twice

    return load


def test_two_processes_that_save_at_once_each_find_their_own_code(load, monkeypatch):
    first, second, replace = load(), load(), os.replace

    def overtaken(source, target):
        if target.endswith(".nbc"):  # The first has chosen its file, which the second does not see.
            monkeypatch.undo()
            with monkeypatch.context() as patch:
                patch.setattr("numba.core.caching.IndexDataCacheFile._load_index", lambda self: {})
                second(1.5)
        replace(source, target)

    monkeypatch.setattr(os, "replace", overtaken)
    first(1)
    later = load()
    assert (later(1.5), later(2), later.stats.cache_hits.total()) == (3.0, 4, 2)


def test_a_cache_that_cannot_be_written_or_read_only_costs_time(load, monkeypatch):
    def refuse(*arguments, **keywords):
        raise OSError(errno.EROFS, "Read-only file system")

    for name in "numba.core.caching.IndexDataCacheFile._open_for_write", "tempfile.TemporaryFile":
        with monkeypatch.context() as patch:
            patch.setattr(name, refuse)
            assert load()(np.float32(2)) == 4
    (loop := load())(2)
    for path in Path(loop.stats.cache_path).glob("*.nb?"):
        os.truncate(path, 20)
    assert load()(2) == 4
