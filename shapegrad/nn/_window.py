"""A window that slides over the last axes, as convolution and pooling have."""

import itertools
import math
from collections.abc import Iterator
from typing import Any, NamedTuple, TypeAlias, cast

import numpy as np

from shapegrad._backends.backend import Array, Namespace
from shapegrad._rules.shapes import Shape, Sizes
from shapegrad._rules.windows import PerAxis

Region: TypeAlias = tuple[Any, ...]  # a key of slices, or of index arrays


class Window(NamedTuple):
    """Output `o` reads the inputs `o * stride - padding + tap * dilation`, for each tap of the
    kernel. Each field has a number for each spatial axis."""

    inputs: Sizes
    outputs: Sizes
    kernel: Sizes
    stride: Sizes
    padding: Sizes  # before the first input; how much follows the last is left to `outputs`
    dilation: Sizes

    @classmethod
    def of(cls, inputs: Shape, *others: PerAxis) -> "Window":
        """From arguments that a shape rule has passed, where one int stands for every axis."""
        fields: list[Any] = [x if isinstance(x, tuple) else (x,) * len(inputs) for x in others]
        return cls(cast(Sizes, inputs), *fields)

    def taps(self) -> Iterator[tuple[Sizes, Region, Region]]:
        """Each tap, the inputs that it reads, and the outputs that those go to. Padding is never
        read, and taps that reach nothing else are left out."""
        for axes in itertools.product(*itertools.starmap(_taps_along, zip(*self, strict=True))):
            tap, inputs, outputs = zip(*axes, strict=True)
            yield tap, (..., *inputs), (..., *outputs)

    @property
    def has_few_outputs(self) -> bool:
        """Whether a loop over `boxes` is shorter than one over `taps`. It takes no dilation."""
        return math.prod(self.outputs) < math.prod(self.kernel) and max(self.dilation) == 1

    def boxes(self) -> Iterator[tuple[Region, Region]]:
        """The inputs under each window, without the padding, and the output that they go to."""
        for output in itertools.product(*map(range, self.outputs)):
            axes = zip(output, self.stride, self.padding, self.kernel, strict=True)
            read = (slice(max(o * s - p, 0), o * s - p + k) for o, s, p, k in axes)
            yield (..., *read), (..., *(slice(o, o + 1) for o in output))

    def counts(self, xp: Namespace, with_padding: bool) -> Iterator[Array]:
        """Along each axis, the size of each window. What hangs over the padding never counts."""
        for size, outputs, taps, stride, padding, _ in zip(*self, strict=True):
            starts, margin = xp.arange(outputs) * stride - padding, padding if with_padding else 0
            yield xp.minimum(starts + taps, size + margin) - xp.maximum(starts, -margin)


class Bins(NamedTuple):
    """The windows of adaptive pooling, which differ in size. Output `o` reads the inputs from
    `o * inputs / outputs`, rounded down, to `(o + 1) * inputs / outputs`, rounded up.

    Swapping the two fields gives the transpose: `i` then reads `o` exactly where `o` read `i`.
    """

    inputs: Sizes
    outputs: Sizes

    def taps(self, xp: Namespace) -> Iterator[tuple[Sizes, Region, Region]]:
        """As for a `Window`, but with index arrays. A tap skips the windows that are too short."""
        edges = self._edges(np)
        for tap in itertools.product(*(range((ends - starts).max()) for starts, ends in edges)):
            reads = [starts + n for (starts, _), n in zip(edges, tap, strict=True)]
            outputs = [np.flatnonzero(x < ends) for x, (_, ends) in zip(reads, edges, strict=True)]
            inputs = map(np.take, reads, outputs)
            read, written = ((..., *map(xp.asarray, np.ix_(*x))) for x in (inputs, outputs))
            yield tap, read, written

    @property
    def has_few_outputs(self) -> bool:
        return math.prod(self.outputs) ** 2 < math.prod(self.inputs)

    def boxes(self) -> Iterator[tuple[Region, Region]]:
        spans = [[*map(slice, starts.tolist(), ends.tolist())] for starts, ends in self._edges(np)]
        for output in itertools.product(*map(range, self.outputs)):
            read = (along[o] for along, o in zip(spans, output, strict=True))
            yield (..., *read), (..., *(slice(o, o + 1) for o in output))

    def counts(self, xp: Namespace, with_padding: bool) -> Iterator[Array]:
        return (ends - starts for starts, ends in self._edges(xp))

    def _edges(self, xp: Namespace) -> list[tuple[Array, Array]]:
        """Along each axis, where the windows start and end."""
        scaled = [(xp.arange(n + 1) * size, n) for size, n in zip(*self, strict=True)]
        return [(at[:-1] // n, (at[1:] + (n - 1)) // n) for at, n in scaled]


AnyWindow: TypeAlias = Window | Bins


def with_sizes(shape: Shape, sizes: Sizes) -> Shape:
    """The shape with other sizes for its last axes."""
    return shape[: -len(sizes)] + sizes


def _taps_along(
    inputs: int, outputs: int, kernel: int, stride: int, padding: int, dilation: int
) -> Iterator[tuple[int, slice, slice]]:
    for tap in range(kernel):
        offset = tap * dilation - padding
        first, end = max(0, -(offset // stride)), min(outputs, (inputs - 1 - offset) // stride + 1)
        if first < end:
            read = slice(first * stride + offset, (end - 1) * stride + offset + 1, stride)
            yield tap, read, slice(first, end)
