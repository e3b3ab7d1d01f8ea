import os

import pytest

from oplab import FormatError
from oplab.formats import files
from oplab.formats.tensor_pb2 import Attribute


@pytest.fixture
def path(tmp_path):
    files.write(tmp_path / "saved", "note", 2, Attribute(text="hello"))
    return tmp_path / "saved"


def test_a_file_says_what_it_is(path):
    assert files.read(path)[:2] == ("note", 2)
    assert files.load(path, "note", 3, Attribute()).text == "hello"


def test_every_truncation_is_called_one(path):
    whole = path.read_bytes()
    for length in range(len(whole)):
        path.write_bytes(whole[:length])
        with pytest.raises(FormatError, match="is truncated"):
            files.read(path)


def test_every_changed_byte_is_noticed(path):
    whole = path.read_bytes()
    for at in range(len(whole)):
        path.write_bytes(whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :])
        with pytest.raises(FormatError):
            files.read(path)


@pytest.mark.parametrize(
    ("change", "complaint"),
    [
        (lambda _: b"PK\3\4 a zip", "is not an oplab file"),
        (lambda data: data.replace(b"\r\n", b"\n"), "converted as if it were text"),
        (lambda data: data + b"\n", "is damaged"),
    ],
)
def test_the_message_names_the_cause(path, change, complaint):
    path.write_bytes(change(path.read_bytes()))
    with pytest.raises(FormatError, match=complaint):
        files.read(path)


def test_another_kind_and_a_newer_version_are_told_apart(path):
    with pytest.raises(FormatError, match="holds a note, not a graph"):
        files.load(path, "graph", 2, Attribute())
    with pytest.raises(FormatError, match=r"version 2.*up to 1; upgrade"):
        files.load(path, "note", 1, Attribute())


def test_a_failed_write_leaves_the_old_file(path, monkeypatch):
    def disk_full(_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "fsync", disk_full)
    with pytest.raises(OSError, match=r"No space.*saved"):
        files.write(path, "note", 2, Attribute(text="new"))
    assert files.load(path, "note", 2, Attribute()).text == "hello"
    assert list(path.parent.iterdir()) == [path]
