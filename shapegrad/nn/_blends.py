"""What each mode of resizing does along one axis: each output blends a few inputs."""

import functools
from typing import Any, NamedTuple

import numpy as np

from shapegrad._backends.backend import Array


class Axis(NamedTuple):
    inputs: int
    outputs: int
    factor: float | None  # where it was given, and so decides the spacing of the outputs
    mode: str  # "nearest", "nearest-exact", "linear", "cubic" or "area"
    align_corners: bool
    antialias: bool
    rounds_step: bool  # see `_nearest`

    @property
    def step(self) -> float:
        """How far apart two outputs are, in inputs."""
        if self.align_corners:
            return (self.inputs - 1) / (self.outputs - 1) if self.outputs > 1 else 0.0
        return 1 / self.factor if self.factor else self.inputs / self.outputs

    @property
    def moves_nothing(self) -> bool:
        return self.inputs == self.outputs and self.step == 1


@functools.lru_cache(maxsize=32)
def taps(axis: Axis, dtype: Any) -> tuple[Array, Array | None]:
    """The inputs that each output reads, `(outputs, taps)`, and their weights unless it copies."""
    places = np.arange(axis.outputs, dtype=np.int64)[:, None]
    if axis.moves_nothing:
        return places, None
    if axis.mode.startswith("nearest"):
        return np.minimum(_nearest(axis, places), axis.inputs - 1), None
    rule = _area if axis.mode == "area" else _smoothed if axis.antialias else _interpolated
    sources, weights = rule(axis, places)
    return sources, weights.astype(dtype)


@functools.lru_cache(maxsize=32)
def sparse_rows(axis: Axis, dtype: Any, is_transposed: bool) -> tuple[Array, Array, Array]:
    """The taps as a compressed sparse matrix: where each row starts, its columns, and weights."""
    sources, weights = taps(axis, dtype)
    columns, count = sources.ravel(), sources.shape[1]
    weights = np.ones(axis.outputs, dtype) if weights is None else weights.ravel()
    if not is_transposed:
        return np.arange(0, columns.size + 1, count), columns, weights
    order = np.argsort(columns, kind="stable")
    starts = np.searchsorted(columns[order], np.arange(axis.inputs + 1))
    return starts, order // count, weights[order]


@functools.lru_cache(maxsize=32)
def as_slice(axis: Axis) -> slice | None:
    """The inputs that the outputs copy, where those are evenly spaced."""
    if not axis.mode.startswith("nearest") or axis.outputs > axis.inputs:
        return None
    sources = taps(axis, None)[0].ravel()
    first, step = int(sources[0]), axis.inputs // axis.outputs
    is_even = np.array_equal(sources, first + step * np.arange(axis.outputs))
    return slice(first, int(sources[-1]) + 1, step) if is_even else None


def _nearest(axis: Axis, places: Array) -> Array:
    """An output may fall on the very border of two inputs. It takes the later one, unless the axis
    `rounds_step` to `f32`, as PyTorch does: then that rounding decides."""
    is_centred = axis.mode == "nearest-exact"
    if axis.rounds_step and max(axis.inputs, axis.outputs) < 2**22:
        return ((places + is_centred / 2).astype("f4") * np.float32(axis.step)).astype(np.int64)
    if axis.factor is None:
        return (2 * places + is_centred) * axis.inputs // (2 * axis.outputs)
    return ((places + is_centred / 2) / axis.factor).astype(np.int64)


def _cubic(distance: Array, a: float) -> Array:
    """Keys' convolution kernel, whose slope at 1 is `a`."""
    d = np.minimum(np.abs(distance), 2)
    return np.where(d <= 1, ((a + 2) * d - (a + 3)) * d * d + 1, a * (d - 1) * (d - 2) ** 2)


def _interpolated(axis: Axis, places: Array) -> tuple[Array, Array]:
    centres = places * axis.step if axis.align_corners else (places + 0.5) * axis.step - 0.5
    if axis.mode == "linear":
        centres = np.maximum(centres, 0)
    offsets = np.arange(2) if axis.mode == "linear" else np.arange(-1, 3)
    sources = np.floor(centres).astype(np.int64) + offsets
    distances = np.abs(sources - centres)
    weights = 1 - distances if axis.mode == "linear" else _cubic(distances, -0.75)
    return np.clip(sources, 0, axis.inputs - 1), weights


def _smoothed(axis: Axis, places: Array) -> tuple[Array, Array]:
    """The filter widens with the step, so that every input counts. Pillow resizes in this way."""
    centres, stretch = (places + 0.5) * axis.step, max(axis.step, 1)
    reach = stretch * (1 if axis.mode == "linear" else 2)
    starts = np.maximum((centres - reach + 0.5).astype(np.int64), 0)
    ends = np.minimum((centres + reach + 0.5).astype(np.int64), axis.inputs)
    sources, shares = _windows(starts, ends)
    distances = np.abs(sources + 0.5 - centres) / stretch
    heights = np.maximum(1 - distances, 0) if axis.mode == "linear" else _cubic(distances, -0.5)
    return sources, heights * shares / (heights * shares).sum(1, keepdims=True)


def _area(axis: Axis, places: Array) -> tuple[Array, Array]:
    starts = places * axis.inputs // axis.outputs
    ends = -(-(places + 1) * axis.inputs // axis.outputs)
    sources, shares = _windows(starts, ends)
    return sources, shares / (ends - starts)


def _windows(starts: Array, ends: Array) -> tuple[Array, Array]:
    """Ranges of inputs, as rows of one length. A short one repeats its last input, and the repeats
    share one weight: padding with a weight of zero would turn an infinite input into NaN."""
    count = int((ends - starts).max())
    sources = np.minimum(starts + np.arange(count), ends - 1)
    return sources, np.where(sources == ends - 1, 1 / (count - (ends - starts) + 1), 1)
