"""Resizing sequences, images and volumes."""

import math
from typing import Any, Generic, Literal, TypeAlias, cast

from typing_extensions import TypeVar

from shapegrad._core.bind import bind
from shapegrad._core.primitive import Inferred
from shapegrad._core.spec import TensorSpec
from shapegrad._ops import arguments
from shapegrad._rules import dtypes, windows
from shapegrad._rules.errors import RankError, ShapeError
from shapegrad._rules.shapes import Shape, Sizes, show
from shapegrad._rules.symbols import DYN, Dim, Symbolic, UnknownFloat, is_exact, smaller
from shapegrad._tensor.tensor import Tensor
from shapegrad._types.annotations import AnyShape, D, E, P
from shapegrad.nn._blends import Axis
from shapegrad.nn._layer import Builtin
from shapegrad.nn._resampling import passes, resampling

__all__ = ["Upsample", "interpolate", "upscale2d"]

ImageMode: TypeAlias = Literal["nearest", "nearest-exact", "bilinear", "bicubic", "area"]
Mode: TypeAlias = Literal[ImageMode, "linear", "trilinear"]

# What each mode does along an axis, and its number of spatial axes if its name says that.
_MODES: dict[str, tuple[str, int | None]] = {
    "nearest": ("nearest", None),
    "nearest-exact": ("nearest-exact", None),
    "linear": ("linear", None),
    "bilinear": ("linear", 2),
    "trilinear": ("linear", 3),
    "bicubic": ("cubic", 2),
    "area": ("area", None),
}


def check_mode(op: str, mode: str, align_corners: bool | None, antialias: bool = False) -> None:
    if not isinstance(mode, str) or mode not in _MODES:
        raise ValueError(f"{op}: mode must be one of {tuple(_MODES)}, got {mode!r}")
    for name, value in (("align_corners", align_corners), ("antialias", antialias)):
        is_set = value is not None and arguments.flag(op, name, value)
        if is_set and _MODES[mode][0] not in ("linear", "cubic"):
            raise ValueError(f"{op}: {name} needs a linear or cubic mode, such as 'bilinear'")


def _scaled(op: str, size: Dim, factor: Any) -> Dim:
    if isinstance(factor, Symbolic):
        return DYN if isinstance(factor, UnknownFloat) else size * cast(Dim, factor)
    if isinstance(size, int):
        return math.floor(size * factor) if 0 <= size * factor < 2**31 else 0
    if not 0 < factor < 2**31:
        return 0
    times, parts = factor.as_integer_ratio()
    if parts <= 1024:
        return cast(Dim, size * times // parts)
    return cast(Dim, math.floor(size * factor)) if is_exact(size) else DYN


def _sizes(op: str, shape: Shape, rank: int, size: Any, factor: Any) -> tuple[Shape, Any]:
    """The output's spatial sizes, and the factor for each."""
    if (size is None) == (factor is None):
        raise ShapeError(f"{op}: give either scale_factor or size, as in scale_factor=2")
    if factor is None:
        given = arguments.per_axis(op, "size", size)
        return windows.per_axis(op, "size", given, rank), (None,) * rank
    several = factor if isinstance(factor, tuple | list) else (factor,) * rank
    if len(several) != rank:
        raise ShapeError(
            f"{op}: scale_factor must be a number or a tuple of {rank}, for {show(shape)}, "
            f"got {len(several)} numbers"
        )
    factors = [arguments.number(op, "scale_factor", x) for x in several]
    sizes = tuple(_scaled(op, *pair) for pair in zip(shape[-rank:], factors, strict=True))
    if 0 in sizes:
        raise ShapeError(
            f"{op}: scale_factor {factor} leaves no image of {show(shape)}: "
            "each size must come to between 1 and 2**31 - 1"
        )
    return sizes, factors


def _effective_factor(
    factor: Any, inputs: Any, outputs: Any, mode: str, rank: int, antialias: bool
) -> Any:
    """The factor, or `None` if one such as 1.1 or 2.1 does not move the outputs because the size
    only stays or doubles. PyTorch has a shortcut for those sizes in some modes, and the results
    follow it."""
    if mode == "nearest" and rank == 2:
        shortcuts = [inputs, 2 * inputs]
    else:
        shortcuts = [inputs] if antialias or _MODES[mode][0] == "linear" else []
    if factor is None or outputs in shortcuts:
        return None
    if not is_exact(inputs, outputs):
        return factor
    uses_factor = math.prod(
        smaller(abs(outputs - size), 1) for size in shortcuts
    )  # 0 or 1, at run time
    return (
        factor if uses_factor == 1 else uses_factor * factor + (1 - uses_factor) * outputs / inputs
    )


def _spatial_rank(op: str, shape: Shape, mode: str, given: int | None) -> int:
    """`interpolate` needs a batch, to tell. `upscale2d` gives the rank, and so does not."""
    rank = len(shape) - 2 if given is None else given
    if rank not in (1, 2, 3) or len(shape) - rank not in (1, 2):
        layout = "height, width), with or without batch" if given else "*sizes), with 1 to 3 sizes"
        raise RankError(f"{op}: expected (batch, channels, {layout}, got {show(shape)}")
    if _MODES[mode][1] not in (None, rank):
        raise RankError(
            f"{op}: mode {mode!r} resizes {_MODES[mode][1]} axes after the batch and the channels, "
            f"and {show(shape)} has {rank}: add the batch, or use mode='linear'"
        )
    if 0 in shape[-rank:]:
        raise ShapeError(f"{op}: only the batch and the channels can be empty, got {show(shape)}")
    return rank


def _infer(
    op: str,
    x: TensorSpec,
    *,
    size: Any,
    factor: Any,
    mode: str,
    align_corners: bool | None,
    rank: int | None = None,
    recompute: bool | None = None,
    antialias: bool = False,
) -> Inferred:
    check_mode(op, mode, align_corners, antialias)
    kind = _MODES[mode][0]
    (dtypes.unrestricted if kind.startswith("nearest") else dtypes.floating)(op, x.dtype)
    # `upscale2d` has always placed its outputs exactly, and its results must stay as they are.
    settings = kind, bool(align_corners), bool(antialias), rank is None
    rank = _spatial_rank(op, x.shape, mode, rank)
    sizes, factors = _sizes(op, x.shape, rank, size, factor)
    if recompute is not None and arguments.flag(op, "recompute_scale_factor", recompute):
        factors = (None,) * rank
    along: Any = zip(x.shape[-rank:], sizes, factors, strict=True)
    axes = [
        Axis(n, m, _effective_factor(by, n, m, mode, rank, antialias), *settings)
        for n, m, by in along
    ]
    return x.with_shape(arguments.checked_shape(op, (*x.shape[:-rank], *sizes))), passes(axes)


RESIZE = resampling("interpolate", _infer)


def interpolate(
    x: Tensor[Any, E, D, P],
    size: int | Sizes | None = None,
    scale_factor: float | tuple[float, ...] | None = None,
    mode: Mode = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
) -> Tensor[AnyShape, E, D, P]:
    """Resizes the spatial axes of sequences, images or volumes, up or down.

    Args:
        x: `(batch, channels, *sizes)`, with 1 to 3 sizes. The nearest modes take any dtype.
        size: The new sizes: one int for all, or one for each.
        scale_factor: In place of `size`, what to multiply the sizes by. They are rounded down.
        mode: `"nearest"` copies the input under each output's first corner, and `"nearest-exact"`
            the one under its centre. `"linear"` blends two inputs along each axis, and is also
            called `"bilinear"` for 2 axes and `"trilinear"` for 3. `"bicubic"` blends four along
            each of 2 axes. `"area"` averages the inputs that an output touches.
        align_corners: For the linear and cubic modes, whether the centres of the corner elements
            stay in place, and not their outer edges.
        recompute_scale_factor: Whether the rounded sizes decide where the outputs lie, and not
            `scale_factor`.
        antialias: For the linear and cubic modes, whether to smooth while shrinking.

    Returns:
        A tensor of shape `(batch, channels, *new_sizes)`, where a new size is `size`, or the old
        one times `scale_factor`, rounded down.

    >>> nn.interpolate(sg.tensor([[[0.0, 4.0]]]), 4, mode="linear").tolist()
    [[[0.0, 1.0, 3.0, 4.0]]]
    """
    return bind(
        RESIZE,
        x,
        size=size,
        factor=scale_factor,
        mode=mode,
        align_corners=align_corners,
        recompute=recompute_scale_factor,
        antialias=antialias,
    )


def upscale2d(
    x: Tensor[Any, E, D, P],
    scale_factor: float | tuple[float, float] | None = None,
    mode: ImageMode = "nearest",
    *,
    size: int | tuple[int, int] | None = None,
    align_corners: bool = False,
) -> Tensor[AnyShape, E, D, P]:
    """Resizes images by a factor or to a size.

    Unlike `interpolate`, it takes the factor before the size, and needs no batch.

    Args:
        x: A tensor of shape `(batch, channels, height, width)`. The batch is optional. The nearest
            modes take any dtype, and the others a `Float` one.
        scale_factor: What the height and width are multiplied by, before they are rounded down.
        mode: `"nearest"`, `"nearest-exact"`, `"bilinear"`, `"bicubic"` or `"area"`, as in
            `interpolate`.
        size: The new height and width, in place of `scale_factor`.
        align_corners: For `"bilinear"` and `"bicubic"`, whether the centres of the corner pixels
            stay in place, and not their outer edges.

    Returns:
        A tensor of shape `(batch, channels, out_height, out_width)`.

    >>> nn.upscale2d(sg.zeros((8, 3, 14, 14)), 2).shape
    (8, 3, 28, 28)
    """
    params = {"factor": scale_factor, "mode": mode, "align_corners": align_corners}
    return bind(RESIZE, x, name="upscale2d", rank=2, size=size, **params)


Size = TypeVar("Size", bound=int | Sizes | None, default=Any)
Scale = TypeVar("Scale", bound=float | tuple[float, ...] | None, default=Any)


class Upsample(Builtin, Generic[Size, Scale]):
    """Resizes the spatial axes of sequences, images or volumes, up or down.

    Args:
        size: The new sizes: one int for all, or one for each.
        scale_factor: In place of `size`, what to multiply the sizes by.
        mode: `"nearest"`, `"nearest-exact"`, `"linear"`, `"bilinear"`, `"trilinear"`, `"bicubic"`
            or `"area"`, as in `interpolate`.
        align_corners: For the linear and cubic modes, whether the centres of the corner elements
            stay in place, and not their outer edges.
        recompute_scale_factor: Whether the rounded sizes decide where the outputs lie, and not
            `scale_factor`.

    Inputs:
        x: `(batch, channels, *sizes)`, with 1 to 3 sizes. The nearest modes take any dtype.

    Returns:
        A tensor of shape `(batch, channels, *new_sizes)`, where a new size is `size`, or the old
        one times `scale_factor`, rounded down.

    >>> nn.Upsample(scale_factor=2, mode="bicubic")(sg.zeros((8, 3, 14, 14))).shape
    (8, 3, 28, 28)
    """

    size: Size
    scale_factor: Scale

    def __init__(
        self,
        size: int | Sizes | None = None,
        scale_factor: float | tuple[float, ...] | None = None,
        mode: Mode = "nearest",
        align_corners: bool | None = None,
        recompute_scale_factor: bool | None = None,
    ) -> None:
        self.size = cast(Size, size if size is None else arguments.per_axis(self._op, "size", size))
        is_several = isinstance(scale_factor, tuple | list)
        factors: Any = scale_factor if is_several else [scale_factor]
        for factor in () if scale_factor is None else factors:
            arguments.number(self._op, "scale_factor", factor)
        self.scale_factor = cast(Scale, tuple(factors) if is_several else scale_factor)
        self.mode, self.align_corners = mode, align_corners
        self.recompute_scale_factor = recompute_scale_factor
        check_mode(self._op, mode, align_corners)
        self._check_arguments()

    def __call__(self, x: Tensor[Any, E, D, P]) -> Tensor[AnyShape, E, D, P]:
        return bind(
            RESIZE,
            x,
            name=self._op,
            size=self.size,
            factor=self.scale_factor,
            mode=self.mode,
            align_corners=self.align_corners,
            recompute=self.recompute_scale_factor,
        )
