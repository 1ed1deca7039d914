"""Pooling to a given size, as functions and as layers."""

from typing import Any, Generic

from typing_extensions import TypeVar

from shapegrad._core.bind import bind
from shapegrad._tensor.tensor import AnyTensor, Tensor
from shapegrad._types.annotations import AnyShape, D, E, P
from shapegrad.nn._pool_layers import Pool, Pool1d, Pool2d, Pool3d
from shapegrad.nn._pool_primitives import AVERAGE, checked_output_size, extreme_pool

__all__ = [
    "AdaptiveAvgPool1d", "AdaptiveAvgPool2d", "AdaptiveAvgPool3d", "AdaptiveMaxPool1d",
    "AdaptiveMaxPool2d", "AdaptiveMaxPool3d", "adaptive_avg_pool1d", "adaptive_avg_pool2d",
    "adaptive_avg_pool3d", "adaptive_max_pool1d", "adaptive_max_pool2d", "adaptive_max_pool3d",
]  # fmt: skip


OutputSize = TypeVar("OutputSize", bound=int | tuple[int | None, ...], default=Any)


def _averaged(op: str, rank: int, x: AnyTensor, size: object) -> AnyTensor:
    return bind(AVERAGE, x, name=op, rank=rank, settings=(size,), counting=(False, None))


def adaptive_avg_pool1d(
    x: Tensor[Any, E, D, P], output_size: int | tuple[int | None]
) -> Tensor[AnyShape, E, D, P]:
    """Pools sequences to a given size, by taking the mean of each window.

    Along an axis that goes from `n` to `m` elements, output `i` covers the inputs from `i * n / m`,
    rounded down, to `(i + 1) * n / m`, rounded up. So windows may overlap, and `m` may exceed `n`.

    Args:
        x: A `Float` tensor of shape `(batch, channels, length)`. The batch is optional.
        output_size: The length of the result. `(None,)` keeps the input's.

    Returns:
        A tensor of shape `(batch, channels, output_size)`.

    >>> nn.adaptive_avg_pool1d(sg.tensor([[1.0, 5.0, 4.0]]), 2).tolist()
    [[3.0, 4.5]]
    """
    return _averaged("adaptive_avg_pool1d", 1, x, output_size)


def adaptive_avg_pool2d(
    x: Tensor[Any, E, D, P], output_size: int | tuple[int | None, int | None]
) -> Tensor[AnyShape, E, D, P]:
    """Pools images to a given size, by taking the mean of each window.

    Along an axis that goes from `n` to `m` elements, output `i` covers the inputs from `i * n / m`,
    rounded down, to `(i + 1) * n / m`, rounded up. So windows may overlap, and `m` may exceed `n`.

    Args:
        x: A `Float` tensor of shape `(batch, channels, height, width)`. The batch is optional.
        output_size: One size for all axes, or a tuple of 2, in which `None` keeps an axis's size.

    Returns:
        A tensor of shape `(batch, channels, *output_size)`.

    >>> nn.adaptive_avg_pool2d(sg.zeros((8, 3, 30, 45)), (7, None)).shape
    (8, 3, 7, 45)
    """
    return _averaged("adaptive_avg_pool2d", 2, x, output_size)


def adaptive_avg_pool3d(
    x: Tensor[Any, E, D, P], output_size: int | tuple[int | None, int | None, int | None]
) -> Tensor[AnyShape, E, D, P]:
    """Pools volumes to a given size, by taking the mean of each window.

    Along an axis that goes from `n` to `m` elements, output `i` covers the inputs from `i * n / m`,
    rounded down, to `(i + 1) * n / m`, rounded up. So windows may overlap, and `m` may exceed `n`.

    Args:
        x: A `Float` tensor of shape `(batch, channels, depth, height, width)`. The batch is
            optional.
        output_size: One size for all axes, or a tuple of 3, in which `None` keeps an axis's size.

    Returns:
        A tensor of shape `(batch, channels, *output_size)`.

    >>> nn.adaptive_avg_pool3d(sg.zeros((8, 3, 4, 7, 7)), 1).shape
    (8, 3, 1, 1, 1)
    """
    return _averaged("adaptive_avg_pool3d", 3, x, output_size)


def adaptive_max_pool1d(
    x: Tensor[Any, E, D, P], output_size: int | tuple[int | None]
) -> Tensor[AnyShape, E, D, P]:
    """Pools sequences to a given size, by taking the maximum of each window.

    Along an axis that goes from `n` to `m` elements, output `i` covers the inputs from `i * n / m`,
    rounded down, to `(i + 1) * n / m`, rounded up. So windows may overlap, and `m` may exceed `n`.
    Of equal values, the first gets the gradient.

    Args:
        x: A tensor of shape `(batch, channels, length)`. The batch is optional.
        output_size: The length of the result. `(None,)` keeps the input's.

    Returns:
        A tensor of shape `(batch, channels, output_size)`.

    >>> nn.adaptive_max_pool1d(sg.tensor([[1.0, 2.0, 4.0]]), 2).tolist()
    [[2.0, 4.0]]
    """
    return extreme_pool("adaptive_max_pool1d", 1, True, x, output_size)


def adaptive_max_pool2d(
    x: Tensor[Any, E, D, P], output_size: int | tuple[int | None, int | None]
) -> Tensor[AnyShape, E, D, P]:
    """Pools images to a given size, by taking the maximum of each window.

    Along an axis that goes from `n` to `m` elements, output `i` covers the inputs from `i * n / m`,
    rounded down, to `(i + 1) * n / m`, rounded up. So windows may overlap, and `m` may exceed `n`.
    Of equal values, the first gets the gradient.

    Args:
        x: A tensor of shape `(batch, channels, height, width)`. The batch is optional.
        output_size: One size for all axes, or a tuple of 2, in which `None` keeps an axis's size.

    Returns:
        A tensor of shape `(batch, channels, *output_size)`.

    >>> nn.adaptive_max_pool2d(sg.zeros((8, 3, 30, 45)), 7).shape
    (8, 3, 7, 7)
    """
    return extreme_pool("adaptive_max_pool2d", 2, True, x, output_size)


def adaptive_max_pool3d(
    x: Tensor[Any, E, D, P], output_size: int | tuple[int | None, int | None, int | None]
) -> Tensor[AnyShape, E, D, P]:
    """Pools volumes to a given size, by taking the maximum of each window.

    Along an axis that goes from `n` to `m` elements, output `i` covers the inputs from `i * n / m`,
    rounded down, to `(i + 1) * n / m`, rounded up. So windows may overlap, and `m` may exceed `n`.
    Of equal values, the first gets the gradient.

    Args:
        x: A tensor of shape `(batch, channels, depth, height, width)`. The batch is optional.
        output_size: One size for all axes, or a tuple of 3, in which `None` keeps an axis's size.

    Returns:
        A tensor of shape `(batch, channels, *output_size)`.

    >>> nn.adaptive_max_pool3d(sg.zeros((8, 3, 4, 7, 7)), (None, 1, 1)).shape
    (8, 3, 4, 1, 1)
    """
    return extreme_pool("adaptive_max_pool3d", 3, True, x, output_size)


class _AdaptivePool(Pool, Generic[OutputSize]):
    output_size: OutputSize

    def __init__(self, output_size: int | tuple[int | None, ...]) -> None:
        self.output_size = checked_output_size(self._op, output_size)
        self._check_arguments()


class _AdaptiveAvgPool(_AdaptivePool[OutputSize]):
    def _pooled(self, x: AnyTensor) -> AnyTensor:
        return _averaged(self._op, self._rank, x, self.output_size)


class _AdaptiveMaxPool(_AdaptivePool[OutputSize]):
    def _pooled(self, x: AnyTensor) -> AnyTensor:
        return extreme_pool(self._op, self._rank, True, x, self.output_size)


class AdaptiveAvgPool1d(_AdaptiveAvgPool[OutputSize], Pool1d):
    """Pools sequences to a given size, by taking the mean of each window.

    `adaptive_avg_pool1d` says where the windows lie.

    Args:
        output_size: The length of the result. `(None,)` keeps the input's.

    Inputs:
        x: A `Float` tensor of shape `(batch, channels, length)`. The batch is optional.

    Returns:
        A tensor of shape `(batch, channels, output_size)`.

    >>> nn.AdaptiveAvgPool1d(7)(sg.zeros((8, 3, 20))).shape
    (8, 3, 7)
    """


class AdaptiveAvgPool2d(_AdaptiveAvgPool[OutputSize], Pool2d):
    """Pools images to a given size, by taking the mean of each window.

    `adaptive_avg_pool2d` says where the windows lie.

    Args:
        output_size: One size for all axes, or a tuple of 2, in which `None` keeps an axis's size.

    Inputs:
        x: A `Float` tensor of shape `(batch, channels, height, width)`. The batch is optional.

    Returns:
        A tensor of shape `(batch, channels, *output_size)`.

    >>> nn.AdaptiveAvgPool2d((None, 7))(sg.zeros((8, 3, 20, 30))).shape
    (8, 3, 20, 7)
    """


class AdaptiveAvgPool3d(_AdaptiveAvgPool[OutputSize], Pool3d):
    """Pools volumes to a given size, by taking the mean of each window.

    `adaptive_avg_pool3d` says where the windows lie.

    Args:
        output_size: One size for all axes, or a tuple of 3, in which `None` keeps an axis's size.

    Inputs:
        x: A `Float` tensor of shape `(batch, channels, depth, height, width)`. The batch is
            optional.

    Returns:
        A tensor of shape `(batch, channels, *output_size)`.

    >>> nn.AdaptiveAvgPool3d(1)(sg.zeros((8, 3, 4, 20, 30))).shape
    (8, 3, 1, 1, 1)
    """


class AdaptiveMaxPool1d(_AdaptiveMaxPool[OutputSize], Pool1d):
    """Pools sequences to a given size, by taking the maximum of each window.

    `adaptive_max_pool1d` says where the windows lie. Of equal values, the first gets the gradient.

    Args:
        output_size: The length of the result. `(None,)` keeps the input's.

    Inputs:
        x: A tensor of shape `(batch, channels, length)`. The batch is optional.

    Returns:
        A tensor of shape `(batch, channels, output_size)`.

    >>> nn.AdaptiveMaxPool1d(7)(sg.zeros((8, 3, 20))).shape
    (8, 3, 7)
    """


class AdaptiveMaxPool2d(_AdaptiveMaxPool[OutputSize], Pool2d):
    """Pools images to a given size, by taking the maximum of each window.

    `adaptive_max_pool2d` says where the windows lie. Of equal values, the first gets the gradient.

    Args:
        output_size: One size for all axes, or a tuple of 2, in which `None` keeps an axis's size.

    Inputs:
        x: A tensor of shape `(batch, channels, height, width)`. The batch is optional.

    Returns:
        A tensor of shape `(batch, channels, *output_size)`.

    >>> nn.AdaptiveMaxPool2d((None, 7))(sg.zeros((8, 3, 20, 30))).shape
    (8, 3, 20, 7)
    """


class AdaptiveMaxPool3d(_AdaptiveMaxPool[OutputSize], Pool3d):
    """Pools volumes to a given size, by taking the maximum of each window.

    `adaptive_max_pool3d` says where the windows lie. Of equal values, the first gets the gradient.

    Args:
        output_size: One size for all axes, or a tuple of 3, in which `None` keeps an axis's size.

    Inputs:
        x: A tensor of shape `(batch, channels, depth, height, width)`. The batch is optional.

    Returns:
        A tensor of shape `(batch, channels, *output_size)`.

    >>> nn.AdaptiveMaxPool3d(1)(sg.zeros((8, 3, 4, 20, 30))).shape
    (8, 3, 1, 1, 1)
    """
