import ml_dtypes
import numpy as np
import pytest

from oplab import FormatError
from oplab.formats.tensor_pb2 import Attribute, Tensor
from oplab.formats.tensors import decode_attribute, decode_tensor, encode_attribute, encode_tensor
from oplab.layout import Layout

VIEWS = {
    "C": lambda x: x,
    "F": np.asfortranarray,
    "strided": lambda x: x[::2, ::3],
    "reversed": lambda x: x[::-1, ::-1],
    "offset": lambda x: x.ravel()[1:],
    "broadcast": lambda x: np.broadcast_to(x[:, :1], (2, 4, 5)),
    "overlapping": lambda x: np.lib.stride_tricks.sliding_window_view(x.ravel(), 3),
    "0-d": lambda x: x[1, 1, ...],
    "empty": lambda x: x[:0],
}


@pytest.mark.parametrize("view", VIEWS)
@pytest.mark.parametrize("dtype", ["float32", "float16", ml_dtypes.bfloat16, "int64", "bool", "S3", ">f8"])
def test_a_tensor_keeps_its_bytes_and_layout(view, dtype):
    array = VIEWS[view](np.arange(24).reshape(4, 6).astype(dtype))
    loaded = decode_tensor(Tensor.FromString(encode_tensor(array).SerializeToString()))
    assert (loaded.dtype, loaded.shape, loaded.tobytes()) == (array.dtype, array.shape, array.tobytes())
    assert Layout.of(loaded) == Layout.of(array)


def test_nan_payloads_and_negative_zero_survive():
    array = np.uint32([0x7FC00001, 0xFFA00000, 0x80000000]).view("float32")
    assert decode_tensor(encode_tensor(array)).tobytes() == array.tobytes()


def test_a_broadcast_array_is_stored_once():
    message = encode_tensor(np.broadcast_to(np.float32(2), (10**6, 10**6)))
    assert len(message.data) == 4
    assert decode_tensor(message)[-1, -1] == 2


def test_a_very_sparse_view_is_stored_in_c_order():
    array = np.zeros(2**27, "uint8")[:: 2**27 - 1]
    assert decode_tensor(encode_tensor(array)).strides == (1,)


@pytest.mark.parametrize(
    ("fields", "complaint"),
    [
        ({"dtype": "object"}, "not a dtype"),
        ({"dtype": "float33"}, "not a dtype"),
        ({"shape": [10**12]}, "needs 4000000000000 bytes, but has 8"),
        ({"shape": [-2]}, "cannot exist"),
        ({"shape": [0, 2**40, 2**40]}, "cannot exist"),
        ({"shape": [1] * 65}, "65 axes"),
        ({"strides": [1, 1]}, "cannot have the strides"),
        ({"strides": [10**12]}, "span far more"),
        ({"shape": [1, 2], "strides": [2**62, 1]}, "span far more"),
    ],
)
def test_an_impossible_tensor_is_refused_before_allocating(fields, complaint):
    with pytest.raises(FormatError, match=complaint):
        decode_tensor(Tensor(**{"dtype": "float32", "shape": [2], "data": bytes(8), **fields}))


@pytest.mark.parametrize(
    "value",
    [
        *(None, False, 0, -(2**63), 2**64 - 1, -(2**80), -0.0, float("nan"), "", "é", b"\0\xff", (), []),
        *(np.dtype("bfloat16"), np.float32(0.1), np.int64(3), (1, [2.0, (None, "a")]), np.int32([[1, 2]])),
    ],
    ids=repr,
)
def test_an_attribute_keeps_its_type_and_value(value):
    loaded = decode_attribute(Attribute.FromString(encode_attribute(value).SerializeToString()))
    assert (type(loaded), repr(loaded)) == (type(value), repr(value))


def test_a_scalar_type_is_stored_as_its_dtype():
    assert decode_attribute(encode_attribute(np.float16)) == np.dtype("float16")


@pytest.mark.parametrize("value", [object(), len, {"a": 1}, np.array([None]), [{1}]])
def test_other_values_are_refused(value):
    with pytest.raises(FormatError, match="cannot be saved"):
        encode_attribute(value)


def test_nesting_is_limited():
    endless = []
    endless.append(endless)
    with pytest.raises(FormatError, match="nest 16 deep"):
        encode_attribute(endless)
