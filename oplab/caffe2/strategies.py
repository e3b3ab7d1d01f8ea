"""Caffe2's Hypothesis strategies for tensors, segments and lengths."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from hypothesis import strategies as st
from hypothesis.extra import numpy as st_numpy

Strategy = st.SearchStrategy[Any]


def floats(min_value: float | None = None, max_value: float | None = None, **kwargs: Any) -> Strategy:
    """`st.floats`, 32 bits wide unless told otherwise, with the bounds rounded to that width."""
    kind = np.dtype(f"float{kwargs.setdefault('width', 32)}").type
    low, high = (None if bound is None else float(kind(bound)) for bound in (min_value, max_value))
    return st.floats(low, high, **kwargs)


def dims(min_value: int = 1, max_value: int = 5) -> Strategy:
    return st.integers(min_value, max_value)


def elements_of_type(dtype: Any = np.float32, filter_: Callable[[Any], bool] | None = None) -> Strategy:
    """Floats in [-1, 1], integers that are not negative, or booleans."""
    dtype = np.dtype(dtype)
    elements: Strategy
    if dtype.kind == "f":
        elements = floats(-1, 1, width=8 * dtype.itemsize)
    elif dtype.kind in "iu":
        elements = st.integers(0, np.iinfo(dtype).max)
    elif dtype.kind == "b":
        elements = st.booleans()
    else:
        raise ValueError(f"there are no usual elements of the dtype {dtype}; pass elements=")
    return elements if filter_ is None else elements.filter(filter_)


def arrays(dims: Any, dtype: Any = np.float32, elements: Strategy | None = None, unique: bool = False) -> Strategy:
    shape = tuple(map(int, dims)) if isinstance(dims, Sequence | np.ndarray) else dims
    return st_numpy.arrays(
        dtype, shape, elements=elements_of_type(dtype) if elements is None else elements, unique=unique
    )


def _shapes(min_dim: int, max_dim: int, **sizes: int) -> Strategy:
    return st.lists(dims(**sizes), min_size=min_dim, max_size=max_dim)


def tensor(
    min_dim: int = 1,
    max_dim: int = 4,
    dtype: Any = np.float32,
    elements: Strategy | None = None,
    unique: bool = False,
    **kwargs: int,
) -> Strategy:
    """`min_value` and `max_value` bound the sizes, not the elements."""
    return _shapes(min_dim, max_dim, **kwargs).flatmap(lambda shape: arrays(shape, dtype, elements, unique))


def tensor1d(
    min_len: int = 1, max_len: int = 64, dtype: Any = np.float32, elements: Strategy | None = None
) -> Strategy:
    return tensor(1, 1, dtype, elements, min_value=min_len, max_value=max_len)


def tensors(
    n: int, min_dim: int = 1, max_dim: int = 4, dtype: Any = np.float32, elements: Strategy | None = None, **kwargs: int
) -> Strategy:
    """A list of `n` arrays of one shape."""
    shapes = _shapes(min_dim, max_dim, **kwargs)
    return shapes.flatmap(lambda shape: st.lists(arrays(shape, dtype, elements), min_size=n, max_size=n))


def tensors1d(
    n: int, min_len: int = 1, max_len: int = 64, dtype: Any = np.float32, elements: Strategy | None = None
) -> Strategy:
    return tensors(n, 1, 1, dtype, elements, min_value=min_len, max_value=max_len)


def segment_ids(size: int, is_sorted: bool) -> Strategy:
    """Sorted ids start at 0 and skip no number. Others lie anywhere up to twice the size."""
    if not is_sorted:
        return arrays([size], np.int32, st.integers(0, 2 * size))
    steps = st.lists(st.booleans(), min_size=max(size - 1, 0), max_size=max(size - 1, 0))
    return steps.map(lambda rises: np.cumsum([0, *rises], dtype=np.int32)[:size])


def lengths(size: int, min_segments: int | None = None, max_segments: int | None = None, **kwargs: Any) -> Strategy:
    """int32 values that add up to `size`, zeros among them."""
    least, most = min_segments or 0, size if max_segments is None else max_segments
    if size == least == 0:
        return st.builds(np.zeros, st.just(0), st.just(np.int32))
    cuts = st.lists(st.integers(0, size), min_size=max(least - 1, 0), max_size=most - 1)
    return cuts.map(lambda drawn: np.diff([0, *sorted(drawn), size]).astype(np.int32))


@st.composite
def segmented_tensor(
    draw: st.DrawFn,
    min_dim: int = 1,
    max_dim: int = 4,
    dtype: Any = np.float32,
    is_sorted: bool = True,
    elements: Strategy | None = None,
    segment_generator: Callable[..., Strategy] = segment_ids,
    allow_empty: bool = False,
    **kwargs: int,
) -> tuple[np.ndarray, np.ndarray]:
    """Data, and a segment id for each of its rows."""
    shape = [0] * (allow_empty and draw(st.booleans())) + draw(_shapes(min_dim, max_dim, **kwargs))
    return draw(arrays(shape, dtype, elements)), draw(segment_generator(shape[0], is_sorted=is_sorted))


def lengths_tensor(
    min_segments: int | None = None, max_segments: int | None = None, *args: Any, **kwargs: Any
) -> Strategy:
    """Data, and lengths that add up to its rows."""
    kwargs["segment_generator"] = lambda size, is_sorted: lengths(size, min_segments, max_segments)
    return segmented_tensor(*args, **kwargs)


@st.composite
def sparse_segmented_tensor(
    draw: st.DrawFn,
    min_dim: int = 1,
    max_dim: int = 4,
    dtype: Any = np.float32,
    is_sorted: bool = True,
    elements: Strategy | None = None,
    allow_empty: bool = False,
    segment_generator: Callable[..., Strategy] = segment_ids,
    itype: Any = np.int64,
    **kwargs: int,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Data, indices of its rows, and a segment id for each index."""
    data = draw(tensor(min_dim, max_dim, dtype, elements, False, **kwargs))
    count = 0 if allow_empty and draw(st.booleans()) else draw(st.integers(1, len(data)))
    indices = draw(arrays([count], itype, st.integers(0, len(data) - 1)))
    return data, indices, draw(segment_generator(count, is_sorted=is_sorted))


def sparse_lengths_tensor(**kwargs: Any) -> Strategy:
    """Data, indices of its rows, and lengths that add up to the number of indices."""
    return sparse_segmented_tensor(segment_generator=lengths, **kwargs)
