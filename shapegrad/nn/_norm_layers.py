"""The normalisation layers. A weight starts at one and a bias at zero."""

from typing import Any, Generic

from typing_extensions import TypeVar

from shapegrad._ops import norms, operands
from shapegrad._rules.dtypes import i64
from shapegrad._rules.shapes import Sizes
from shapegrad._tensor import create
from shapegrad._tensor.annotations import DeviceT, DTypeT, P, S
from shapegrad._tensor.tensor import AnyTensor, Tensor, optional, unwrap
from shapegrad.nn._layer import Builtin, Count, Maker, Width
from shapegrad.nn._state import Buffer, Parameter

Normalized = TypeVar("Normalized", bound=int | Sizes, default=Any)


class _BatchNorm(Builtin, Generic[Width, DTypeT, DeviceT]):
    num_features: Width

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
        *,
        dtype: type[DTypeT] | None = None,
        device: DeviceT | None = None,
    ) -> None:
        self._take(num_features)
        make, shape = Maker(self._op, dtype, device), (self.num_features,)
        self.eps = operands.bounded(self._op, "eps", eps)
        self.momentum = (
            None if momentum is None else operands.bounded(self._op, "momentum", momentum, 1)
        )
        self.weight: Parameter[tuple[Width], DTypeT, DeviceT] | Any = make.filled(shape, 1, affine)
        self.bias: Parameter[tuple[Width], DTypeT, DeviceT] | Any = make.filled(shape, 0, affine)

        def tracked(value: AnyTensor) -> Any:
            return (
                Buffer(value)
                if operands.flag(self._op, "track_running_stats", track_running_stats)
                else None
            )

        self.running_mean: Buffer[tuple[Width], DTypeT, DeviceT] | Any = tracked(
            create.zeros(shape, dtype, device)
        )
        self.running_var: Buffer[tuple[Width], DTypeT, DeviceT] | Any = tracked(
            create.ones(shape, dtype, device)
        )
        self.num_batches_tracked: Buffer[tuple[()], i64, DeviceT] | Any = tracked(
            create.zeros((), i64, device)
        )

    def __call__(self, x: Tensor[S, DTypeT, DeviceT, P]) -> Tensor[S, DTypeT, DeviceT, P]:
        self._check(x)
        op, count = self._op, self.num_batches_tracked
        parts = (
            optional(op, part)
            for part in (self.running_mean, self.running_var, self.weight, self.bias)
        )
        means, variances, weight, bias = parts
        is_counted = self.training and count is not None
        momentum: Any = self.momentum
        if momentum is None:  # the plain mean of all batches so far
            momentum = (count + 1).astype(x.dtype).reciprocal()._value if is_counted else 0
        uses_batch = self.training or count is None
        out = norms.batch_norm(
            op, x._value, means, variances, weight, bias, uses_batch, momentum, self.eps
        )
        if is_counted:
            count.assign(count + 1)
        return Tensor(out)


class BatchNorm1d(_BatchNorm[Width, DTypeT, DeviceT]):
    """For `(batch, channels)` or `(batch, channels, length)`. See `batch_norm`."""


class BatchNorm2d(_BatchNorm[Width, DTypeT, DeviceT]):
    """For `(batch, channels, height, width)`. See `batch_norm`."""


class GroupNorm(Builtin, Generic[Count, Width, DTypeT, DeviceT]):
    """Normalises each group of channels of each example in `(batch, channels, ...)`."""

    num_groups: Count
    num_channels: Width

    def __init__(
        self,
        num_groups: int,
        num_channels: int,
        eps: float = 1e-5,
        affine: bool = True,
        *,
        dtype: type[DTypeT] | None = None,
        device: DeviceT | None = None,
    ) -> None:
        self._take(num_groups, num_channels)
        make, self.eps = Maker(self._op, dtype, device), operands.bounded(self._op, "eps", eps)
        self.weight: Parameter[tuple[Width], DTypeT, DeviceT] | Any = make.filled(
            (self.num_channels,), 1, affine
        )
        self.bias: Parameter[tuple[Width], DTypeT, DeviceT] | Any = make.filled(
            (self.num_channels,), 0, affine
        )

    def __call__(self, x: Tensor[S, DTypeT, DeviceT, P]) -> Tensor[S, DTypeT, DeviceT, P]:
        self._check(x)
        parts = optional(self._op, self.weight), optional(self._op, self.bias)
        return Tensor(norms.group_norm(self._op, x._value, self.num_groups, *parts, self.eps))


class LayerNorm(Builtin, Generic[Normalized, DTypeT, DeviceT]):
    """Over the last axes, whose sizes are given. See `layer_norm`."""

    normalized_shape: Normalized

    def __init__(
        self,
        normalized_shape: int | Sizes,
        eps: float = 1e-5,
        elementwise_affine: bool = True,
        bias: bool = True,
        *,
        dtype: type[DTypeT] | None = None,
        device: DeviceT | None = None,
    ) -> None:
        self._take(normalized_shape)
        make, shape = Maker(self._op, dtype, device), _as_shape(self.normalized_shape)
        self.eps = operands.bounded(self._op, "eps", eps)
        self.weight: Parameter[Any, DTypeT, DeviceT] | Any = make.filled(
            shape, 1, elementwise_affine
        )
        self.bias: Parameter[Any, DTypeT, DeviceT] | Any = make.filled(
            shape, 0, elementwise_affine and bias
        )

    def __call__(self, x: Tensor[S, DTypeT, DeviceT, P]) -> Tensor[S, DTypeT, DeviceT, P]:
        op = self._op
        parts = optional(op, self.weight), optional(op, self.bias)
        return Tensor(
            norms.layer_norm(op, unwrap(op, x), self.normalized_shape, *parts, self.eps, True)
        )


class RMSNorm(Builtin, Generic[Normalized, DTypeT, DeviceT]):
    """Over the last axes, whose sizes are given. See `rms_norm`."""

    normalized_shape: Normalized

    def __init__(
        self,
        normalized_shape: int | Sizes,
        eps: float | None = None,
        elementwise_affine: bool = True,
        *,
        dtype: type[DTypeT] | None = None,
        device: DeviceT | None = None,
    ) -> None:
        self._take(normalized_shape)
        make, shape = Maker(self._op, dtype, device), _as_shape(self.normalized_shape)
        self.eps = None if eps is None else operands.bounded(self._op, "eps", eps)
        self.weight: Parameter[Any, DTypeT, DeviceT] | Any = make.filled(
            shape, 1, elementwise_affine
        )

    def __call__(self, x: Tensor[S, DTypeT, DeviceT, P]) -> Tensor[S, DTypeT, DeviceT, P]:
        op = self._op
        parts = optional(op, self.weight), None
        return Tensor(
            norms.layer_norm(op, unwrap(op, x), self.normalized_shape, *parts, self.eps, False)
        )


def _as_shape(sizes: int | Sizes) -> Sizes:
    return sizes if isinstance(sizes, tuple) else (sizes,)
