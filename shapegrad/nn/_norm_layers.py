"""The normalisation layers. A weight starts at one and a bias at zero."""

from typing import Any, ClassVar, Generic

from typing_extensions import TypeVar

from shapegrad._core.bind import bind_several
from shapegrad._ops import arguments, create
from shapegrad._rules import windows
from shapegrad._rules.dtypes import i64
from shapegrad._rules.errors import RankError, ShapeError
from shapegrad._rules.shapes import Shape, Sizes, show
from shapegrad._rules.symbols import Dim, differ
from shapegrad._tensor.tensor import AnyTensor, Tensor
from shapegrad._types.annotations import DeviceT, DTypeT, P, S
from shapegrad.nn._batch_norm import normalise_channels
from shapegrad.nn._layer import Builtin, Count, Maker, Width, check_divides
from shapegrad.nn._norms import GROUP_NORM, LAYER_NORM
from shapegrad.nn._state import Buffer, Parameter

__all__ = [
    "BatchNorm1d", "BatchNorm2d", "BatchNorm3d", "GroupNorm", "InstanceNorm1d", "InstanceNorm2d",
    "InstanceNorm3d", "LayerNorm", "RMSNorm",
]  # fmt: skip


Normalized = TypeVar("Normalized", bound=int | Sizes, default=Any)


def _per_channel(op: str, x: Shape, channels: Dim, ranks: range, layout: str) -> Shape:
    if len(x) not in ranks:
        raise RankError(f"{op}: expected (batch, channels, {layout}), got {show(x)}")
    if differ(x[1], channels):
        raise ShapeError(f"{op}: expected {channels} channels, got {x[1]}: axis 1 of {show(x)}")
    return x


class _ChannelNorm(Builtin, Generic[Width, DTypeT, DeviceT]):
    """The state of a batch or an instance norm."""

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
        self.eps = arguments.bounded(self._op, "eps", eps)
        self.momentum = (
            None if momentum is None else arguments.bounded(self._op, "momentum", momentum, 1)
        )
        self.weight: Parameter[tuple[Width], DTypeT, DeviceT] | Any = make.filled(shape, 1, affine)
        self.bias: Parameter[tuple[Width], DTypeT, DeviceT] | Any = make.filled(shape, 0, affine)

        def tracked(value: AnyTensor) -> Any:
            is_kept = arguments.flag(self._op, "track_running_stats", track_running_stats)
            return Buffer(value) if is_kept else None

        self.running_mean: Buffer[tuple[Width], DTypeT, DeviceT] | Any = tracked(
            create.zeros(shape, dtype, device)
        )
        self.running_var: Buffer[tuple[Width], DTypeT, DeviceT] | Any = tracked(
            create.ones(shape, dtype, device)
        )
        self.num_batches_tracked: Buffer[tuple[()], i64, DeviceT] | Any = tracked(
            create.zeros((), i64, device)
        )

    def _normalised(self, x: AnyTensor, per_example: bool, momentum: Any) -> AnyTensor:
        parts = (self.running_mean, self.running_var, self.weight, self.bias)
        uses_input = self.training or self.num_batches_tracked is None
        settings: dict[str, Any] = {"training": uses_input, "momentum": momentum, "eps": self.eps}
        return normalise_channels(self._op, x, *parts, per_example=per_example, **settings)


class _BatchNorm(_ChannelNorm[Width, DTypeT, DeviceT]):
    _ranks: ClassVar[range]
    _layout: ClassVar[str]  # of the axes after the channels, for a message

    def __call__(self, x: Tensor[S, DTypeT, DeviceT, P]) -> Tensor[S, DTypeT, DeviceT, P]:
        self._check(x)
        count = self.num_batches_tracked
        is_counted = self.training and count is not None
        momentum: Any = self.momentum
        if momentum is None:  # the plain mean of all batches so far
            momentum = (count + 1).astype(x.dtype).reciprocal() if is_counted else 0
        out = self._normalised(x, False, momentum)
        if is_counted:
            count.assign(count + 1)
        return out

    def _output_shape(self, shape: Shape, **others: Any) -> Shape:
        return _per_channel(self._op, shape, self.num_features, self._ranks, self._layout)


class BatchNorm1d(_BatchNorm[Width, DTypeT, DeviceT]):
    """Normalises each channel of vectors or sequences over the batch, then scales and shifts it.

    In training it uses the batch's statistics and updates the running ones, as `batch_norm` does.
    After `eval()` it uses the running ones, if it keeps any.

    `weight` starts at one and `bias` at zero. The buffer `running_mean` starts at zero and
    `running_var` at one. All have the shape `(num_features,)`. The `i64` scalar
    `num_batches_tracked` counts the training calls.

    Args:
        num_features: The number of channels.
        eps: What is added to the variance.
        momentum: The share of the running statistics that each training call replaces. With `None`
            they are the plain mean of all batches so far.
        affine: Whether the layer has a weight and a bias.
        track_running_stats: Whether the layer keeps running statistics.
        dtype: The dtype of the state, `f32` by default.
        device: The device of the state, the CPU by default.

    Inputs:
        x: A tensor of shape `(batch, num_features)` or `(batch, num_features, length)`.

    Returns:
        A tensor of the shape of `x`.

    >>> layer = nn.BatchNorm1d(1, eps=0, momentum=0.5)
    >>> layer(sg.tensor([[1.0], [3.0]])).tolist(), layer.running_mean.tolist()
    ([[-1.0], [1.0]], [1.0])
    """

    _ranks, _layout = range(2, 4), "[length]"


class BatchNorm2d(_BatchNorm[Width, DTypeT, DeviceT]):
    """Normalises each channel of images over the batch, then scales and shifts it.

    In training it uses the batch's statistics and updates the running ones, as `batch_norm` does.
    After `eval()` it uses the running ones, if it keeps any.

    `weight` starts at one and `bias` at zero. The buffer `running_mean` starts at zero and
    `running_var` at one. All have the shape `(num_features,)`. The `i64` scalar
    `num_batches_tracked` counts the training calls.

    Args:
        num_features: The number of channels.
        eps: What is added to the variance.
        momentum: The share of the running statistics that each training call replaces. With `None`
            they are the plain mean of all batches so far.
        affine: Whether the layer has a weight and a bias.
        track_running_stats: Whether the layer keeps running statistics.
        dtype: The dtype of the state, `f32` by default.
        device: The device of the state, the CPU by default.

    Inputs:
        x: A tensor of shape `(batch, num_features, height, width)`.

    Returns:
        A tensor of the shape of `x`.

    >>> layer = nn.BatchNorm2d(3)
    >>> layer(sg.randn((8, 3, 4, 4))).shape, layer.num_batches_tracked.item()
    ((8, 3, 4, 4), 1)
    """

    _ranks, _layout = range(4, 5), "height, width"


class BatchNorm3d(_BatchNorm[Width, DTypeT, DeviceT]):
    """Normalises each channel of volumes over the batch, then scales and shifts it.

    In training it uses the batch's statistics and updates the running ones, as `batch_norm` does.
    After `eval()` it uses the running ones, if it keeps any.

    `weight` starts at one and `bias` at zero. The buffer `running_mean` starts at zero and
    `running_var` at one. All have the shape `(num_features,)`. The `i64` scalar
    `num_batches_tracked` counts the training calls.

    Args:
        num_features: The number of channels.
        eps: What is added to the variance.
        momentum: The share of the running statistics that each training call replaces. With `None`
            they are the plain mean of all batches so far.
        affine: Whether the layer has a weight and a bias.
        track_running_stats: Whether the layer keeps running statistics.
        dtype: The dtype of the state, `f32` by default.
        device: The device of the state, the CPU by default.

    Inputs:
        x: A tensor of shape `(batch, num_features, depth, height, width)`.

    Returns:
        A tensor of the shape of `x`.

    >>> nn.BatchNorm3d(3)(sg.zeros((8, 3, 4, 20, 30))).shape
    (8, 3, 4, 20, 30)
    """

    _ranks, _layout = range(5, 6), "depth, height, width"


class _InstanceNorm(_ChannelNorm[Width, DTypeT, DeviceT]):
    _rank: ClassVar[int]

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = False,
        track_running_stats: bool = False,
        *,
        dtype: type[DTypeT] | None = None,
        device: DeviceT | None = None,
    ) -> None:
        super().__init__(
            num_features, eps, momentum, affine, track_running_stats, dtype=dtype, device=device
        )

    def __call__(self, x: Tensor[S, DTypeT, DeviceT, P]) -> Tensor[S, DTypeT, DeviceT, P]:
        self._check(x)
        # As in PyTorch, the batches are not counted, so with no momentum the statistics stay.
        momentum = 0 if self.momentum is None else self.momentum
        if x.ndim == self._rank + 2:
            return self._normalised(x, True, momentum)
        out: AnyTensor = self._normalised(x.unsqueeze(0), True, momentum).squeeze(0)
        return out

    def _output_shape(self, shape: Shape, **others: Any) -> Shape:
        if differ(channels := windows.channels_of(self._op, shape, self._rank), self.num_features):
            raise ShapeError(
                f"{self._op}: expected {self.num_features} channels, got {channels}: "
                f"axis {len(shape) - self._rank - 1} of {show(shape)}"
            )
        return shape

    def _settings(self) -> str:
        parts = {"affine": self.weight, "track_running_stats": self.running_mean}
        chosen = [f"{name}=True" for name, part in parts.items() if part is not None]
        return ", ".join([str(self.num_features), *chosen])


class InstanceNorm1d(_InstanceNorm[Width, DTypeT, DeviceT]):
    """Normalises each channel of each sequence on its own, as `instance_norm` does.

    By default it has no parameters or buffers. If it keeps running statistics, it uses them after
    `eval()`.

    `weight` starts at one and `bias` at zero. The buffer `running_mean` starts at zero and
    `running_var` at one. All have the shape `(num_features,)`.

    Args:
        num_features: The number of channels.
        eps: What is added to the variance.
        momentum: The share of the running statistics that each training call replaces. With `None`
            they never change.
        affine: Whether the layer has a weight and a bias.
        track_running_stats: Whether the layer keeps running statistics.
        dtype: The dtype of the state, `f32` by default.
        device: The device of the state, the CPU by default.

    Inputs:
        x: A tensor of shape `(batch, num_features, length)`. The batch is optional.

    Returns:
        A tensor of the shape of `x`.

    >>> nn.InstanceNorm1d(3, affine=True)(sg.zeros((8, 3, 20))).shape
    (8, 3, 20)
    """

    _rank = 1


class InstanceNorm2d(_InstanceNorm[Width, DTypeT, DeviceT]):
    """Normalises each channel of each image on its own, as `instance_norm` does.

    By default it has no parameters or buffers. If it keeps running statistics, it uses them after
    `eval()`.

    `weight` starts at one and `bias` at zero. The buffer `running_mean` starts at zero and
    `running_var` at one. All have the shape `(num_features,)`.

    Args:
        num_features: The number of channels.
        eps: What is added to the variance.
        momentum: The share of the running statistics that each training call replaces. With `None`
            they never change.
        affine: Whether the layer has a weight and a bias.
        track_running_stats: Whether the layer keeps running statistics.
        dtype: The dtype of the state, `f32` by default.
        device: The device of the state, the CPU by default.

    Inputs:
        x: A tensor of shape `(batch, num_features, height, width)`. The batch is optional.

    Returns:
        A tensor of the shape of `x`.

    >>> nn.InstanceNorm2d(3, affine=True)(sg.zeros((8, 3, 20, 30))).shape
    (8, 3, 20, 30)
    """

    _rank = 2


class InstanceNorm3d(_InstanceNorm[Width, DTypeT, DeviceT]):
    """Normalises each channel of each volume on its own, as `instance_norm` does.

    By default it has no parameters or buffers. If it keeps running statistics, it uses them after
    `eval()`.

    `weight` starts at one and `bias` at zero. The buffer `running_mean` starts at zero and
    `running_var` at one. All have the shape `(num_features,)`.

    Args:
        num_features: The number of channels.
        eps: What is added to the variance.
        momentum: The share of the running statistics that each training call replaces. With `None`
            they never change.
        affine: Whether the layer has a weight and a bias.
        track_running_stats: Whether the layer keeps running statistics.
        dtype: The dtype of the state, `f32` by default.
        device: The device of the state, the CPU by default.

    Inputs:
        x: A tensor of shape `(batch, num_features, depth, height, width)`. The batch is optional.

    Returns:
        A tensor of the shape of `x`.

    >>> nn.InstanceNorm3d(3, affine=True)(sg.zeros((8, 3, 4, 20, 30))).shape
    (8, 3, 4, 20, 30)
    """

    _rank = 3


class GroupNorm(Builtin, Generic[Count, Width, DTypeT, DeviceT]):
    """Normalises each group of channels of each example, as `group_norm` does.

    `weight` starts at one and `bias` at zero. Both have the shape `(num_channels,)`.

    Args:
        num_groups: The number of groups of neighbouring channels. It must divide `num_channels`.
        num_channels: The number of channels.
        eps: What is added to the variance.
        affine: Whether the layer has a weight and a bias.
        dtype: The dtype of the parameters, `f32` by default.
        device: The device of the parameters, the CPU by default.

    Inputs:
        x: A tensor of shape `(batch, num_channels, ...)`.

    Returns:
        A tensor of the shape of `x`.

    >>> nn.GroupNorm(2, 4, eps=0)(sg.tensor([[1.0, 3.0, 20.0, 10.0]])).tolist()
    [[-1.0, 1.0, 1.0, -1.0]]
    """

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
        check_divides(self._op, self.num_channels, "channels", self.num_groups, "groups")
        make, self.eps = Maker(self._op, dtype, device), arguments.bounded(self._op, "eps", eps)
        self.weight: Parameter[tuple[Width], DTypeT, DeviceT] | Any = make.filled(
            (self.num_channels,), 1, affine
        )
        self.bias: Parameter[tuple[Width], DTypeT, DeviceT] | Any = make.filled(
            (self.num_channels,), 0, affine
        )

    def __call__(self, x: Tensor[S, DTypeT, DeviceT, P]) -> Tensor[S, DTypeT, DeviceT, P]:
        self._check(x)
        params = {"name": self._op, "groups": self.num_groups, "eps": self.eps}
        return bind_several(GROUP_NORM, x, self.weight, self.bias, **params)[0]

    def _output_shape(self, shape: Shape, **others: Any) -> Shape:
        return _per_channel(self._op, shape, self.num_channels, range(2, 64), "...")


class LayerNorm(Builtin, Generic[Normalized, DTypeT, DeviceT]):
    """Computes `(x - mean) / sqrt(var + eps) * weight + bias` over the last axes.

    `weight` starts at one and `bias` at zero. Both have the shape `normalized_shape`.

    Args:
        normalized_shape: The sizes of the last axes, or one int for the last axis alone.
        eps: What is added to the variance.
        elementwise_affine: Whether the layer has parameters.
        bias: Whether it has a bias beside its weight.
        dtype: The dtype of the parameters, `f32` by default.
        device: The device of the parameters, the CPU by default.

    Inputs:
        x: A `Float` tensor of shape `(..., *normalized_shape)`.

    Returns:
        A tensor of the shape of `x`.

    >>> nn.LayerNorm(2, eps=0)(sg.tensor([[1.0, 3.0], [20.0, 10.0]])).tolist()
    [[-1.0, 1.0], [1.0, -1.0]]
    """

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
        self.eps = arguments.bounded(self._op, "eps", eps)
        self.weight: Parameter[Any, DTypeT, DeviceT] | Any = make.filled(
            shape, 1, elementwise_affine
        )
        self.bias: Parameter[Any, DTypeT, DeviceT] | Any = make.filled(
            shape, 0, elementwise_affine and bias
        )
        self._check_arguments()

    def __call__(self, x: Tensor[S, DTypeT, DeviceT, P]) -> Tensor[S, DTypeT, DeviceT, P]:
        params = {"name": self._op, "sizes": self.normalized_shape, "eps": self.eps}
        return bind_several(LAYER_NORM, x, self.weight, self.bias, centres=True, **params)[0]


class RMSNorm(Builtin, Generic[Normalized, DTypeT, DeviceT]):
    """Computes `x / sqrt(mean(x ** 2) + eps) * weight` over the last axes.

    `weight` has the shape `normalized_shape`, and starts at one.

    Args:
        normalized_shape: The sizes of the last axes, or one int for the last axis alone.
        eps: What is added to the mean square. It defaults to the machine epsilon of the dtype.
        elementwise_affine: Whether the layer has a weight.
        dtype: The dtype of the parameters, `f32` by default.
        device: The device of the parameters, the CPU by default.

    Inputs:
        x: A `Float` tensor of shape `(..., *normalized_shape)`.

    Returns:
        A tensor of the shape of `x`.

    >>> [round(y, 3) for y in nn.RMSNorm(2)(sg.tensor([1.0, 7.0])).tolist()]
    [0.2, 1.4]
    """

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
        self.eps = None if eps is None else arguments.bounded(self._op, "eps", eps)
        self.weight: Parameter[Any, DTypeT, DeviceT] | Any = make.filled(
            shape, 1, elementwise_affine
        )
        self._check_arguments()

    def __call__(self, x: Tensor[S, DTypeT, DeviceT, P]) -> Tensor[S, DTypeT, DeviceT, P]:
        params = {"name": self._op, "sizes": self.normalized_shape, "eps": self.eps}
        return bind_several(LAYER_NORM, x, self.weight, None, centres=False, **params)[0]


def _as_shape(sizes: int | Sizes) -> Sizes:
    return sizes if isinstance(sizes, tuple) else (sizes,)
