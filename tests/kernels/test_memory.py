import ml_dtypes
import numba
import numpy as np
import pytest
from oplab_kernels.cpu import buffers, launch
from oplab_kernels.cpu.memory import append_bytes, copy_cells

SOURCE = np.random.default_rng(0).integers(1, 256, 2000, np.uint8)


@numba.njit(boundscheck=True)
def copy(target, at, step, source, start, stride, width, count):
    copy_cells(target, at, step, source, start, stride, width, count)


@numba.njit(boundscheck=True)
def stream(target, at, source, start, count):
    append_bytes(target, at, source, start, count, True)


def test_cells_of_every_width_are_copied_as_python_copies_them():
    for width in range(300):
        found, expected = np.zeros((2, 1000), np.uint8)
        copy(found, 2, width + 3, SOURCE, 1, 2 * width, width, 3)
        copy_cells(expected, 2, width + 3, SOURCE, 1, 2 * width, width, 3)
        assert np.count_nonzero(expected) == 3 * width
        np.testing.assert_array_equal(found, expected)


def test_streaming_writes_just_its_bytes_at_every_alignment():
    for at in range(64):
        for count in (*range(150), 511, 700):
            target = np.zeros(800, np.uint8)
            stream(target, at, SOURCE, 5, count)
            assert target.tobytes() == bytes(at) + SOURCE[5 : 5 + count].tobytes() + bytes(800 - at - count)


@pytest.mark.parametrize(("at", "start"), [(9, 0), (0, 1997), (-1, 0), (0, -1)])
def test_a_bounds_checked_build_checks_both_ends(at, start):
    target = np.zeros(12, np.uint8)
    with pytest.raises(IndexError):
        copy(target, at, 0, SOURCE, start, 0, 4, 1)
    with pytest.raises(IndexError):
        stream(target, at, SOURCE, start, 4)


def test_it_checks_the_last_cell_too():
    with pytest.raises(IndexError):
        copy(np.zeros(12, np.uint8), 0, 5, SOURCE, 0, 4, 4, 3)


def test_a_large_block_is_used_again_only_once_no_view_of_it_is_left():
    def fresh():
        return buffers.empty((301, 1003), np.dtype("float32"))

    first = fresh()
    address, view = first.ctypes.data, first[5:].T
    del first
    assert (other := fresh()).ctypes.data != address
    del view
    assert fresh().ctypes.data == address != other.ctypes.data
    assert not address % 64


@pytest.mark.parametrize("name", ["float16", "bfloat16"])
def test_every_16_bit_float_is_widened_and_narrowed_as_numpy_does(name):
    every = np.arange(1 << 16, dtype=np.uint16).view(np.float16 if name == "float16" else ml_dtypes.bfloat16)
    with np.errstate(all="ignore"):
        wide = every.astype(np.float32)
        halfway = wide[:-1] / 2 + wide[1:] / 2
        odd_nans = np.uint32([0x7F800001, 0xFFFFFFFF]).view(np.float32)
        near = np.concatenate(
            [wide, halfway, *(np.nextafter(halfway, np.float32(x)) for x in (-np.inf, np.inf)), odd_nans]
        )
        launch.narrow(near, narrowed := np.empty(near.shape, every.dtype))
        for found, wanted in (
            (launch.widened(every), wide),
            (narrowed.astype("f4"), near.astype(every.dtype).astype("f4")),
        ):
            np.testing.assert_array_equal(found, wanted)
            np.testing.assert_array_equal(np.signbit(found[found == 0]), np.signbit(wanted[found == 0]))
