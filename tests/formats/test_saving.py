"""Where files go, and what a small file can ask for."""

import os
import stat
import subprocess
import sys
import threading

import numpy as np
import psutil
import pytest

import oplab
from oplab.formats import files, golden_pb2, graph_from_text
from oplab.formats.tensor_pb2 import Attribute, Tensor

GRAPH = oplab.trace(oplab.ops.relu, np.float32([1]))


@pytest.mark.parametrize("start", ["# OPLAB graph\n", "#OPLAB\r\n", "\ufeff#OPLAB\n", " # OPLAB\n"])
def test_a_comment_is_not_taken_for_a_binary_files_start(start, tmp_path):
    GRAPH.save(path := tmp_path / "graph.txtpb")
    path.write_bytes(start.encode() + path.read_bytes())
    assert str(oplab.load(path)) == str(GRAPH)


def test_a_pipe_is_written_to_and_stays_a_pipe(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe.oplab")
    reader = threading.Thread(target=lambda: (tmp_path / "read").write_bytes(pipe.read_bytes()))
    reader.start()
    GRAPH.save(pipe)
    reader.join()
    assert stat.S_ISFIFO(pipe.stat().st_mode)
    assert str(oplab.load(tmp_path / "read")) == str(GRAPH)


@pytest.mark.parametrize("ending", ["raise KeyboardInterrupt", "os.kill(os.getpid(), 9)"])
def test_an_interrupted_save_leaves_the_earlier_file_and_nothing_else(ending, tmp_path):
    if "kill" in ending and not hasattr(os, "O_TMPFILE"):
        pytest.skip("only Linux has files without names")
    (tmp_path / "kept").write_bytes(b"earlier")
    code = f"import os, oplab.writing as w\ndef end(_): {ending}\nos.fsync = end\nw.write_atomically('kept', b'new')"
    assert subprocess.run([sys.executable, "-B", "-c", code], cwd=tmp_path, capture_output=True).returncode < 0
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == {"kept": b"earlier"}


def with_annotations(count, tensor):
    notes = [f'annotations {{ name: "n{at}" value {{ array {{ dtype: "int8" {tensor} }} }} }}' for at in range(count)]
    return "\n".join(['version: 1 inputs: "x" outputs { value: "x" }', *notes])


def test_the_gaps_between_a_tensors_elements_take_no_memory():
    before = psutil.Process().memory_info().rss
    graph = graph_from_text(with_annotations(16, 'shape: 2 strides: 67000000 data: "ab"'))
    assert psutil.Process().memory_info().rss - before < 50e6
    assert graph.annotations["n15"].tolist() == [97, 98]


@pytest.mark.parametrize(
    ("count", "tensor", "words"),
    [
        (400, 'shape: 2 strides: 67000000 data: "ab"', "strides would take"),
        (9, f'shape: 16000 strides: 4096 data: "{"a" * 16000}"', "strides would take"),
        (1, 'shape: 1000000000000 strides: 0 data: "a"', "1,000,000,000,000 elements"),
    ],
    ids=["many", "a page for each element", "broadcast"],
)
def test_what_a_file_declares_is_added_up_first(count, tensor, words):
    with pytest.raises(oplab.FormatError, match=words):
        graph_from_text(with_annotations(count, tensor))


def test_so_it_is_for_a_binary_file(tmp_path, monkeypatch):
    huge = Attribute(array=Tensor(dtype="int8", shape=[10**12], strides=[0], data=b"a"))
    with monkeypatch.context() as patch:
        patch.setattr(files, "require_affordable", lambda *_: None)
        files.write(tmp_path / "golden", "golden", 1, golden_pb2.Golden(calls=[{"inputs": [huge]}]))
    with pytest.raises(oplab.FormatError, match="elements, and the most is"):
        oplab.verify_golden(tmp_path / "golden", np.copy, [np.int8([1])])
