"""Trading channels for resolution, and back."""

from typing import Any, Generic

from typing_extensions import TypeVar

from shapegrad._core.batching import leading
from shapegrad._core.bind import bind
from shapegrad._core.primitive import Inferred, Primitive, linear
from shapegrad._core.spec import TensorSpec
from shapegrad._ops import arguments
from shapegrad._rules.errors import RankError, ShapeError
from shapegrad._rules.shapes import show
from shapegrad._rules.symbols import is_below
from shapegrad._tensor.tensor import AnyTensor, Tensor
from shapegrad._types.annotations import AnyShape, D, E, P
from shapegrad.nn._layer import Builtin

__all__ = ["PixelShuffle", "PixelUnshuffle", "pixel_shuffle", "pixel_unshuffle"]


def _infer(op: str, x: TensorSpec, *, factor: int, widens: bool) -> Inferred:
    factor = arguments.integer(op, factor, "the factor")
    if len(x.shape) < 3:
        raise RankError(f"{op}: expected (..., channels, height, width), got {show(x.shape)}")
    if is_below(factor, 1):
        raise ShapeError(f"{op}: the factor must be at least 1, got {factor}")
    *batch, channels, height, width = x.shape
    area = factor * factor
    divided = {"channels": channels} if widens else {"rows": height, "columns": width}
    divisor = area if widens else factor
    for what, size in divided.items():
        if isinstance(size, int) and isinstance(divisor, int) and size % divisor:
            raise ShapeError(
                f"{op}: with a factor of {factor}, the {what} must be a multiple of {divisor}, "
                f"got {size}: {show(x.shape)}"
            )
    if widens:
        sizes = channels // area, height * factor, width * factor
    else:
        sizes = channels * area, height // factor, width // factor
    shape = arguments.checked_shape(op, (*batch, *sizes))
    return x.with_shape(shape), {"factor": factor, "widens": widens}


def _decompose(x: AnyTensor, factor: int, widens: bool) -> AnyTensor:
    *batch, channels, height, width = x.shape
    if widens:
        shape = (*batch, channels // factor**2, height * factor, width * factor)
        blocks, order = (factor, factor, height, width), (0, 3, 1, 4, 2)
    else:
        shape = (*batch, channels * factor**2, height // factor, width // factor)
        blocks, order = (height // factor, factor, width // factor, factor), (0, 2, 4, 1, 3)
    planes = x.size // max(height * width * (factor**2 if widens else 1), 1)
    # The copy is the one that the reshape would make, and is made even where that is a view.
    return x.reshape((planes, *blocks)).permute(order).copy().reshape(shape)


_SHUFFLE: Primitive = Primitive(
    "pixel_shuffle",
    _infer,
    vjp=[lambda g, factor, widens: bind(_SHUFFLE, g, factor=factor, widens=not widens)],
    jvp=linear,
    batch=leading,
    decompose=_decompose,
)


def pixel_shuffle(x: Tensor[Any, E, D, P], upscale_factor: int) -> Tensor[AnyShape, E, D, P]:
    """Rearranges each group of `r * r` channels into `r` by `r` blocks of one larger channel.

    Args:
        x: A tensor of shape `(..., channels * r * r, height, width)`, of any dtype.
        upscale_factor: The factor `r` by which the height and width grow.

    Returns:
        A tensor of shape `(..., channels, height * r, width * r)`.

    >>> nn.pixel_shuffle(sg.arange(4).reshape((4, 1, 1)), 2).tolist()
    [[[0, 1], [2, 3]]]
    """
    return bind(_SHUFFLE, x, factor=upscale_factor, widens=True)


def pixel_unshuffle(x: Tensor[Any, E, D, P], downscale_factor: int) -> Tensor[AnyShape, E, D, P]:
    """Makes a channel of each position in an `r` by `r` block, which undoes `pixel_shuffle`.

    Args:
        x: A tensor of shape `(..., channels, height * r, width * r)`, of any dtype.
        downscale_factor: The factor `r` by which the height and width shrink.

    Returns:
        A tensor of shape `(..., channels * r * r, height, width)`.

    >>> nn.pixel_unshuffle(sg.zeros((8, 3, 32, 32)), 2).shape
    (8, 12, 16, 16)
    """
    return bind(_SHUFFLE, x, name="pixel_unshuffle", factor=downscale_factor, widens=False)


BlockSize = TypeVar("BlockSize", bound=int, default=Any)


class PixelShuffle(Builtin, Generic[BlockSize]):
    """Rearranges each group of `r * r` channels into `r` by `r` blocks of one larger channel.

    Args:
        upscale_factor: The factor `r` by which the height and width grow.

    Inputs:
        x: A tensor of shape `(..., channels * r * r, height, width)`, of any dtype.

    Returns:
        A tensor of shape `(..., channels, height * r, width * r)`.

    >>> nn.PixelShuffle(2)(sg.zeros((8, 12, 16, 16))).shape
    (8, 3, 32, 32)
    """

    upscale_factor: BlockSize

    def __init__(self, upscale_factor: int) -> None:
        self._take(upscale_factor)
        self._check_arguments()

    def __call__(self, x: Tensor[Any, E, D, P]) -> Tensor[AnyShape, E, D, P]:
        return bind(_SHUFFLE, x, name=self._op, factor=self.upscale_factor, widens=True)


class PixelUnshuffle(Builtin, Generic[BlockSize]):
    """Makes a channel of each position in an `r` by `r` block, which undoes `pixel_shuffle`.

    Args:
        downscale_factor: The factor `r` by which the height and width shrink.

    Inputs:
        x: A tensor of shape `(..., channels, height * r, width * r)`, of any dtype.

    Returns:
        A tensor of shape `(..., channels * r * r, height, width)`.

    >>> nn.PixelUnshuffle(2)(sg.zeros((8, 3, 32, 32))).shape
    (8, 12, 16, 16)
    """

    downscale_factor: BlockSize

    def __init__(self, downscale_factor: int) -> None:
        self._take(downscale_factor)
        self._check_arguments()

    def __call__(self, x: Tensor[Any, E, D, P]) -> Tensor[AnyShape, E, D, P]:
        return bind(_SHUFFLE, x, name=self._op, factor=self.downscale_factor, widens=False)
