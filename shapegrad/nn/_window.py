"""A window that slides over the last axes, as convolution and pooling have."""

import itertools
import math
from collections.abc import Iterator
from typing import Any, NamedTuple, TypeAlias, cast

from shapegrad._rules.shapes import Shape, Sizes
from shapegrad._rules.windows import PerAxis

Region: TypeAlias = tuple[Any, ...]  # a key of slices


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


def _taps_along(
    inputs: int, outputs: int, kernel: int, stride: int, padding: int, dilation: int
) -> Iterator[tuple[int, slice, slice]]:
    for tap in range(kernel):
        offset = tap * dilation - padding
        first, end = max(0, -(offset // stride)), min(outputs, (inputs - 1 - offset) // stride + 1)
        if first < end:
            read = slice(first * stride + offset, (end - 1) * stride + offset + 1, stride)
            yield tap, read, slice(first, end)
