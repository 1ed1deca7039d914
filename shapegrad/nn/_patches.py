"""Between an image and the matrix of its patches: im2col, and its transpose."""

import math
from dataclasses import replace
from typing import Any, Generic

from typing_extensions import TypeVar

from shapegrad._core.batching import leading
from shapegrad._core.bind import bind
from shapegrad._core.primitive import Inferred, Primitive, linear
from shapegrad._core.spec import TensorSpec, floats
from shapegrad._ops import arguments
from shapegrad._rules import windows
from shapegrad._rules.shapes import Shape, Sizes
from shapegrad._tensor.tensor import Tensor
from shapegrad._types.annotations import AnyShape, D, E, P
from shapegrad.nn import _window_kernels as kernels
from shapegrad.nn._convolution import Pair
from shapegrad.nn._layer import Builtin, Dilation, KernelSize, Stride
from shapegrad.nn._window import Window

__all__ = ["Fold", "Unfold", "fold", "unfold"]


ImageSize = TypeVar("ImageSize", bound=int | Sizes, default=Any)
Margin = TypeVar("Margin", bound=int | Sizes, default=Any)  # a padding that cannot be "same"


def _checked(op: str, settings: Any) -> list[Any]:
    names = "kernel_size", "dilation", "padding", "stride"
    return [arguments.per_axis(op, *pair) for pair in zip(names, settings, strict=True)]


def _window(op: str, image: Shape, settings: list[Any]) -> Window:
    kernel, dilation, padding, stride = settings
    counts = windows.patches(op, image, *settings)
    return Window.of(image[-2:], counts, kernel, stride, padding, dilation)


def _infer_patches(op: str, x: TensorSpec, *, window: Window) -> Inferred:
    rows = x.shape[-3] * math.prod(window.kernel)
    return x.with_shape((*x.shape[:-3], rows, math.prod(window.outputs))), {"window": window}


def _infer_image(op: str, x: TensorSpec, *, window: Window) -> Inferred:
    channels = x.shape[-2] // math.prod(window.kernel)
    return x.with_shape((*x.shape[:-2], channels, *window.inputs)), {"window": window}


def _infer_unfold(op: str, x: TensorSpec, *, settings: Any) -> Inferred:
    return _infer_patches(op, floats(op, x), window=_window(op, x.shape, _checked(op, settings)))


def _infer_fold(op: str, x: TensorSpec, *, size: Any, settings: Any) -> Inferred:
    size, settings = arguments.per_axis(op, "output_size", size), _checked(op, settings)
    image = windows.fold(op, floats(op, x).shape, size, *settings)
    return _infer_image(op, x, window=_window(op, image, settings))


_PATCHES: Primitive = Primitive(
    "unfold",
    _infer_patches,
    kernels.UNFOLD,
    [lambda g, window: bind(_IMAGE, g, window=window)],
    jvp=linear,
    batch=leading,
)
_IMAGE: Primitive = Primitive(
    "fold",
    _infer_image,
    kernels.FOLD,
    [lambda g, window: bind(_PATCHES, g, window=window)],
    jvp=linear,
    batch=leading,
)
_UNFOLD = replace(_PATCHES, infer=_infer_unfold)
_FOLD = replace(_IMAGE, infer=_infer_fold)


def unfold(
    x: Tensor[Any, E, D, P],
    kernel_size: Pair,
    dilation: Pair = 1,
    padding: Pair = 0,
    stride: Pair = 1,
) -> Tensor[AnyShape, E, D, P]:
    """Copies each patch of an image into a column, which is also called im2col.

    The kernel size, stride and padding are each one int for all axes, or a tuple of 2.

    Args:
        x: A `Float` tensor of shape `(batch, channels, height, width)`. The batch is optional.
        kernel_size: The size of a patch.
        dilation: The step between the elements of a patch.
        padding: How many zeros surround the image on each side.
        stride: The step between patches.

    Returns:
        A tensor of shape `(batch, channels * kernel_height * kernel_width, patches)`. The patches
        are the positions of a `conv2d` with these settings, row by row.

    >>> nn.unfold(sg.arange(6.0).reshape((1, 2, 3)), 2).tolist()
    [[0.0, 1.0], [1.0, 2.0], [3.0, 4.0], [4.0, 5.0]]
    """
    return bind(_UNFOLD, x, settings=(kernel_size, dilation, padding, stride))


def fold(
    x: Tensor[Any, E, D, P],
    output_size: Pair,
    kernel_size: Pair,
    dilation: Pair = 1,
    padding: Pair = 0,
    stride: Pair = 1,
) -> Tensor[AnyShape, E, D, P]:
    """Puts each column back as a patch of an image, and adds where the patches overlap.

    This is the transpose of `unfold`, and takes the settings that it was given. The kernel size,
    stride and padding are each one int for all axes, or a tuple of 2.

    Args:
        x: A `Float` tensor of shape `(batch, channels * kernel_height * kernel_width, patches)`.
            The batch is optional.
        output_size: The height and width of the image.
        kernel_size: The size of a patch.
        dilation: The step between the elements of a patch.
        padding: How many zeros surround the image on each side.
        stride: The step between patches.

    Returns:
        A tensor of shape `(batch, channels, *output_size)`.

    >>> nn.fold(sg.ones((4, 2)), (2, 3), 2).tolist()
    [[[1.0, 2.0, 1.0], [1.0, 2.0, 1.0]]]
    """
    return bind(_FOLD, x, size=output_size, settings=(kernel_size, dilation, padding, stride))


class Unfold(Builtin, Generic[KernelSize, Dilation, Margin, Stride]):
    """Copies each patch of an image into a column, which is also called im2col.

    The kernel size, stride and padding are each one int for all axes, or a tuple of 2.

    Args:
        kernel_size: The size of a patch.
        dilation: The step between the elements of a patch.
        padding: How many zeros surround the image on each side.
        stride: The step between patches.

    Inputs:
        x: A `Float` tensor of shape `(batch, channels, height, width)`. The batch is optional.

    Returns:
        A tensor of shape `(batch, channels * kernel_height * kernel_width, patches)`. The patches
        are the positions of a `conv2d` with these settings, row by row.

    >>> nn.Unfold(10, stride=10)(sg.zeros((8, 3, 20, 30))).shape
    (8, 300, 6)
    """

    kernel_size: KernelSize
    dilation: Dilation
    padding: Margin
    stride: Stride

    def __init__(
        self, kernel_size: Pair, dilation: Pair = 1, padding: Pair = 0, stride: Pair = 1
    ) -> None:
        self._take(kernel_size, dilation, padding, stride)
        self._check_arguments()

    def __call__(self, x: Tensor[Any, E, D, P]) -> Tensor[AnyShape, E, D, P]:
        settings = self.kernel_size, self.dilation, self.padding, self.stride
        return bind(_UNFOLD, x, name=self._op, settings=settings)


class Fold(Builtin, Generic[ImageSize, KernelSize, Dilation, Margin, Stride]):
    """Puts each column back as a patch of an image, and adds where the patches overlap.

    This is the transpose of `unfold`, and takes the settings that it was given. The kernel size,
    stride and padding are each one int for all axes, or a tuple of 2.

    Args:
        output_size: The height and width of the image.
        kernel_size: The size of a patch.
        dilation: The step between the elements of a patch.
        padding: How many zeros surround the image on each side.
        stride: The step between patches.

    Inputs:
        x: A `Float` tensor of shape `(batch, channels * kernel_height * kernel_width, patches)`.
            The batch is optional.

    Returns:
        A tensor of shape `(batch, channels, *output_size)`.

    >>> nn.Fold((20, 30), 10, stride=10)(sg.zeros((8, 300, 6))).shape
    (8, 3, 20, 30)
    """

    output_size: ImageSize
    kernel_size: KernelSize
    dilation: Dilation
    padding: Margin
    stride: Stride

    def __init__(
        self,
        output_size: Pair,
        kernel_size: Pair,
        dilation: Pair = 1,
        padding: Pair = 0,
        stride: Pair = 1,
    ) -> None:
        self._take(output_size, kernel_size, dilation, padding, stride)
        self._check_arguments()

    def __call__(self, x: Tensor[Any, E, D, P]) -> Tensor[AnyShape, E, D, P]:
        settings = self.kernel_size, self.dilation, self.padding, self.stride
        return bind(_FOLD, x, name=self._op, size=self.output_size, settings=settings)
