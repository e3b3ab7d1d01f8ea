"""The sequence operators, above all on the inputs that crash Caffe2 or make it return garbage."""

import numpy as np
import pytest

from oplab import DTypeError, InputError, ops

SIX = np.arange(12, dtype="float32").reshape(6, 2)
NONE = SIX[:0]
PADDERS = [ops.add_padding, ops.remove_padding, ops.gather_padding]
STRIPPERS = PADDERS[1:]
INT32_MAX = 2**31 - 1


def named(operator):
    return operator.name


@pytest.mark.parametrize("operator", PADDERS, ids=named)
@pytest.mark.parametrize("width", [0, 1])
@pytest.mark.parametrize(
    ("lengths", "message"),
    [
        (np.int32([4, 4]), "lengths add up to 8, but there are 6 rows"),
        (np.int32([2, 2]), "lengths add up to 4, but there are 6 rows"),
        (np.int32([3]), "lengths add up to 3, but there are 6 rows"),
        (np.int32([]), "lengths add up to 0, but there are 6 rows"),
        (np.int32([7, -1]), r"lengths\[1\] is -1"),
        (np.int32([-1, 7]), r"lengths\[0\] is -1"),
        (np.int32([3, -1, 4]), r"lengths\[1\] is -1"),
        (np.int32([-(10**8), 10**8 + 6]), r"lengths\[0\] is -100000000"),
        (np.int32([INT32_MAX, INT32_MAX, 8]), "lengths add up to 4294967302"),
        (np.int64([2**63 - 1, 2**63 - 1, 8]), "lengths add up to 18446744073709551622"),
        (np.int32([[3, 3]]), r"lengths has shape \[1, 2\]"),
        (np.float32([3, 3]), "lengths is float32"),
    ],
)
def test_lengths_must_cut_up_the_rows(operator, width, lengths, message):
    with pytest.raises(ValueError, match=f"{operator.name}: {message}"):
        operator(SIX, lengths, padding_width=width)


@pytest.mark.parametrize("lengths", [[1, 5], [5, 1], [0, 6], [6, 0]])
def test_a_segment_shorter_than_its_padding_can_only_be_padded(lengths):
    assert ops.add_padding(SIX, np.int32(lengths))[1].tolist() == [length + 2 for length in lengths]
    for operator in STRIPPERS:
        with pytest.raises(ValueError, match=rf"lengths\[.\] is {min(lengths)}; every length must be 2 or more"):
            operator(SIX, np.int32(lengths))


@pytest.mark.parametrize("operator", STRIPPERS, ids=named)
@pytest.mark.parametrize(
    ("x", "lengths", "width"), [(SIX, [3, 3], 4), (SIX, [3, 3], 10**7), (NONE, [0], 1), (NONE, None, 1)]
)
def test_more_padding_than_rows_is_refused(operator, x, lengths, width):
    with pytest.raises(ValueError, match=f"x has {len(x)} rows.* {2 * width} rows of padding"):
        operator(x, None if lengths is None else np.int32(lengths), padding_width=width)


@pytest.mark.parametrize("operator", PADDERS, ids=named)
def test_widths_and_ranks(operator):
    for attrs in ({"padding_width": -1}, {"padding_width": 1.0}, {"end_padding_width": -1}):
        with pytest.raises(InputError, match=f"{next(iter(attrs))} is"):
            operator(SIX, **attrs)
    with pytest.raises(InputError, match="at least 1 axis"):
        operator(np.float32(1))


def test_padded_lengths_must_fit_their_dtype():
    with pytest.raises(InputError, match="2147483654 rows, which int32 cannot hold"):
        ops.add_padding(np.empty((6, 0)), np.int32([6]), padding_width=2**30)


def test_a_pad_must_be_a_row():
    with pytest.raises(InputError, match=r"start_pad has shape \[3\]; it must be \[2\]"):
        ops.add_padding(SIX, None, np.float32([1, 2, 3]))
    with pytest.raises(DTypeError, match="end_pad is float64, but x is float32"):
        ops.add_padding(SIX, None, SIX[0], np.float64([1, 2]))


def test_pads_and_widths_default_to_those_of_the_start():
    x, lengths = np.int32([1, 2]), np.int32([0, 2])
    assert ops.add_padding(x, lengths, 7)[0].tolist() == [7, 7, 7, 1, 2, 7]
    assert ops.add_padding(x, lengths, 7, 8, 2, 1)[0].tolist() == [7, 7, 8, 7, 7, 1, 2, 8]
    assert [each.tolist() for each in ops.add_padding(x)] == [[0, 1, 2, 0], [4]]


def test_no_rows():
    assert ops.add_padding(NONE, np.int32([]))[0].shape == ops.remove_padding(NONE, np.int32([]))[0].shape == (0, 2)
    assert ops.add_padding(NONE, np.int32([0]))[0].shape == ops.add_padding(NONE)[0].shape == (2, 2)
    assert ops.remove_padding(SIX, np.int32([2, 4]))[1].tolist() == [0, 2]


@pytest.mark.parametrize(("x", "lengths", "width"), [(SIX, [2, 4], 0), (NONE, [], 1)])
def test_gathering_no_padding_gives_rows_of_zeros(x, lengths, width):
    for total in ops.gather_padding(x, np.int32(lengths), padding_width=width):
        np.testing.assert_array_equal(total, np.float32([0, 0]), strict=True)


def test_no_padding_and_no_lengths_copies():
    for operator in PADDERS[:2]:
        out, lengths = operator(SIX, padding_width=0)
        np.testing.assert_array_equal(out, SIX)
        assert lengths.tolist() == [6]


@pytest.mark.parametrize(
    ("shape", "lengths", "message"),
    [
        ((3, 2), [1, 1], r"x has shape \[3, 2\]; pass an array with 3 axes"),
        ((3, 2, 1), [1], r"lengths has shape \[1\]; it must be \[2\]"),
        ((3, 2, 1), [1, 4], r"lengths\[1\] is 4, and x has 3 steps"),
        ((3, 2, 1), [-1, 3], r"lengths\[0\] is -1"),
    ],
)
def test_reverse_packed_segs_refusals(shape, lengths, message):
    with pytest.raises(InputError, match=message):
        ops.reverse_packed_segs(np.zeros(shape), np.int64(lengths))


@pytest.mark.parametrize(
    ("x", "indices", "message"),
    [
        (SIX, [-1], "indices holds -1, on an axis of size 6"),
        (SIX, [6], "indices holds 6, on an axis of size 6"),
        (SIX, [[0]], r"indices has shape \[1, 1\]"),
        (SIX, 0, r"indices has shape \[\]"),
        (np.float32(1), [0], r"x has shape \[\]"),
    ],
)
def test_remove_data_blocks_refusals(x, indices, message):
    with pytest.raises(InputError, match=message):
        ops.remove_data_blocks(x, np.int32(indices))


def test_removing_no_rows_or_all():
    for nothing in (np.float64([]), np.empty((0, 3), "int32")):
        np.testing.assert_array_equal(ops.remove_data_blocks(SIX, nothing), SIX)
    assert ops.remove_data_blocks(SIX, np.arange(6)).shape == (0, 2)


@pytest.mark.parametrize(
    ("x", "expected"),
    [
        (np.float32([np.nan, 0.0, np.nan, -0.0]), [3]),
        (np.float32([np.nan, 1, np.nan, 1]).astype("bfloat16"), [3]),
        (np.int64([2**62, 2**62 + 1, 2**62]), [2]),
        (np.uint64([2**64 - 1, 2**63 - 1, 2**64 - 1]), [2]),
        (np.array([b"a long string 1", b"", b"a long string 2", b"a long string 1", b""]), [3, 4]),
        (np.array(["é", "e", "é"]), [2]),
        (np.float64([]), []),
    ],
)
def test_duplicates(x, expected):
    np.testing.assert_array_equal(ops.find_duplicate_elements(x), np.int64(expected), strict=True)


@pytest.mark.parametrize("x", [np.bool_([1, 1]), SIX, np.array([b"a"], object)])
def test_duplicates_refusals(x):
    with pytest.raises(InputError, match="find_duplicate_elements: x "):
        ops.find_duplicate_elements(x)
