"""A matrix as a small picture. Each pixel stands for a block of elements, and shows the most telling of them."""

from __future__ import annotations

import base64
import io
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from PIL import Image, ImageColor

from oplab.views.markup import PALETTE

MOST_PIXELS = (32, 64)
"""Few enough that a single wrong element is plain to see."""
RAMP = ("#0b2545", "#1c6ba0", "#6db4dd", "#e3f1fa")
"""From least to greatest. All blue, so that what is marked stands out."""
MARKS = {"wrong": PALETTE["wrong"], "inf": "#f0e442", "nan": PALETTE["accent"]}


@dataclass(frozen=True)
class Heatmap:
    url: str
    low: float
    high: float
    """The least and the greatest finite value; NaN if there is none."""
    marks: tuple[str, ...]
    """Which of `MARKS` the picture has."""


def _pooled(matrix: np.ndarray, reduction: np.ufunc) -> np.ndarray:
    """Rows first and a band at a time, which NumPy vectorises; `reduceat` takes several times as long."""
    for axis, (size, pixels) in enumerate(zip(matrix.shape, MOST_PIXELS, strict=True)):
        if size > pixels:
            bands = np.split(matrix, np.arange(1, pixels) * size // pixels, axis)
            matrix = np.stack([reduction.reduce(band, axis) for band in bands], axis)
    return matrix


def heatmap(matrix: np.ndarray, wrong: np.ndarray | None = None) -> Heatmap:
    """A block shows its value of largest magnitude, or a mark if any of it is wrong, infinite or NaN."""
    values = matrix if matrix.dtype in (np.float32, np.float64) else matrix.astype(np.float64)
    masks = {} if wrong is None else {"wrong": wrong}
    if not (finite := np.isfinite(values)).all():
        masks |= {"inf": np.isinf(values), "nan": np.isnan(values)}
        values = np.where(finite, values, np.nan)
    least, most = (_pooled(values, each).astype(np.float64) for each in (np.fmin, np.fmax))
    low, high = float(np.fmin.reduce(least, None)), float(np.fmax.reduce(most, None))
    # Halved, so that the span of the largest floats does not overflow.
    shades = (np.where(most >= -least, most, least) / 2 - low / 2) / (high / 2 - low / 2 or 1) + (high == low != 0) / 2
    pixels = _coloured(shades, RAMP)
    for name, mask in masks.items():
        pixels[_pooled(mask, np.logical_or)] = ImageColor.getrgb(MARKS[name])
    marks = [name for name in masks if (pixels == ImageColor.getrgb(MARKS[name])).all(-1).any()]
    return Heatmap(_url(pixels), low, high, tuple(marks))


def shaded(shades: np.ndarray, ramp: Sequence[str]) -> str:
    """The URL of a picture of values from 0 to 1, which is clear where they are NaN."""
    return _url(np.dstack([_coloured(shades, ramp), np.where(np.isnan(shades), 0, 255).astype(np.uint8)]))


def _coloured(shades: np.ndarray, ramp: Sequence[str]) -> np.ndarray:
    stops, colours = np.linspace(0, 1, len(ramp)), np.array([ImageColor.getrgb(each) for each in ramp])
    return np.stack([np.interp(np.nan_to_num(shades), stops, channel) for channel in colours.T], -1).astype(np.uint8)


def _url(pixels: np.ndarray) -> str:
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, "png", compress_level=1)
    return f"data:image/png;base64,{base64.b64encode(file.getvalue()).decode()}"
