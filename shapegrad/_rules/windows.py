"""The shape rules of convolution, pooling and patches.

A tensor is `(batch, channels, *sizes)`, or the same without the batch.
"""

from typing import TypeAlias, cast

from shapegrad._rules.errors import RankError, ShapeError
from shapegrad._rules.shapes import Shape, check_part, show
from shapegrad._rules.symbols import (
    DYN,
    Dim,
    Polynomial,
    add,
    differ,
    is_below,
    names,
    product,
    subtract,
    with_odd_names,
)

PerAxis: TypeAlias = Dim | Shape  # one number for all spatial axes, or one for each

_MAX_SETTING = 2**31 - 1  # so that the kernels' arithmetic on positions cannot overflow
_AXES = {1: "length", 2: "height, width", 3: "depth, height, width"}


def per_axis(op: str, name: str, given: PerAxis, rank: int, least: int = 1) -> Shape:
    values = given if isinstance(given, tuple) else (given,) * rank
    if len(values) != rank or any(is_below(x, least) or is_below(_MAX_SETTING, x) for x in values):
        shown = show(given) if isinstance(given, tuple) else given
        raise ShapeError(
            f"{op}: {name} must be an int from {least} to 2**31 - 1, or a tuple of {rank}, "
            f"got {shown}"
        )
    return values


def channels_of(op: str, x: Shape, rank: int) -> Dim:
    """The size of the axis before `rank` spatial ones."""
    if len(x) - rank not in (1, 2):
        raise RankError(
            f"{op}: expected (batch, channels, {_AXES[rank]}), with or without batch, got {show(x)}"
        )
    return x[-rank - 1]


def _check_layout(op: str, x: Shape, rank: int) -> None:
    channels_of(op, x, rank)
    if 0 in x[-rank:]:
        raise ShapeError(f"{op}: only the batch and the channels can be empty, got {show(x)}")


def _spans(op: str, kernel: PerAxis, dilation: PerAxis, rank: int) -> Shape:
    sizes, gaps = per_axis(op, "the kernel", kernel, rank), per_axis(op, "dilation", dilation, rank)
    return tuple((k - 1) * gap + 1 for k, gap in zip(sizes, gaps, strict=True))


def _slid(op: str, x: Shape, spans: Shape, stride: PerAxis, padding: Shape) -> Shape:
    """How many windows fit along each axis. `padding` counts both ends together."""
    padded = tuple(map(add, x[-len(spans) :], map(_around_odd_kernel, padding, spans)))
    if any(map(is_below, padded, spans)):
        raise ShapeError(
            f"{op}: the kernel is larger than the padded input, {show(spans)} and {show(padded)}: "
            f"{show(x)} needs more padding or a smaller kernel"
        )
    rooms, steps = map(subtract, padded, spans), per_axis(op, "stride", stride, len(spans))
    return tuple(room // step + 1 for room, step in zip(rooms, steps, strict=True))


def _around_odd_kernel(padding: Dim, span: Dim) -> Dim:
    """A symbolic kernel `k` that is padded by `k // 2` is taken to be odd, as such kernels are."""
    if not isinstance(span, Polynomial):
        return padding
    return span - 1 if with_odd_names(subtract(padding, span - 1), names(span)) == 0 else padding


def total_padding(op: str, kernel: Shape, padding: PerAxis | str, dilation: PerAxis) -> Shape:
    """A convolution's padding at both ends together. If it is odd, the far end has more."""
    if padding == "same":
        total = tuple(span - 1 for span in _spans(op, kernel, dilation, len(kernel)))
        return per_axis(op, "the padding for 'same'", total, len(kernel), least=0)
    if isinstance(padding, str):
        if padding != "valid":
            raise ShapeError(f"{op}: padding must be ints, 'same' or 'valid', got {padding!r}")
        padding = 0
    return tuple(2 * x for x in per_axis(op, "padding", padding, len(kernel), least=0))


def _check_weight(op: str, rank: int, x: Shape, weight: Shape, groups: Dim, layout: str) -> None:
    _check_layout(op, x, rank)
    if len(weight) != rank + 2:
        kernel = "width" if rank == 1 else _AXES[rank]
        raise ShapeError(f"{op}: the weight must be ({layout}, {kernel}), got {show(weight)}")
    first = weight[0]
    if is_below(groups, 1) or (
        isinstance(first, int) and isinstance(groups, int) and first % groups
    ):
        raise ShapeError(
            f"{op}: {first} channels do not divide into {groups} groups: weight {show(weight)}"
        )


def _check_channels(op: str, rank: int, x: Shape, weight: Shape, channels: Dim) -> None:
    if differ(x[-rank - 1], channels, is_needed=True):
        raise ShapeError(
            f"{op}: expected {channels} input channels, got {x[-rank - 1]}: "
            f"{show(x)} with weight {show(weight)}"
        )


def conv(
    op: str,
    rank: int,
    x: Shape,
    weight: Shape,
    bias: Shape | None,
    stride: PerAxis,
    padding: PerAxis | str,
    dilation: PerAxis,
    groups: Dim,
) -> Shape:
    _check_weight(op, rank, x, weight, groups, "outputs, inputs / groups")
    _check_channels(op, rank, x, weight, weight[1] * groups)
    check_part(op, "the bias", bias, weight[:1])
    if padding == "same" and any(is_below(1, n) for n in per_axis(op, "stride", stride, rank)):
        raise ShapeError(f"{op}: padding='same' needs a stride of 1: give the padding as an int")
    spans = _spans(op, weight[2:], dilation, rank)
    sizes = _slid(op, x, spans, stride, total_padding(op, weight[2:], padding, dilation))
    return (*x[: -rank - 1], weight[0], *sizes)


def conv_transpose(
    op: str,
    rank: int,
    x: Shape,
    weight: Shape,
    bias: Shape | None,
    stride: PerAxis,
    padding: PerAxis,
    output_padding: PerAxis,
    groups: Dim,
    dilation: PerAxis,
) -> Shape:
    _check_weight(op, rank, x, weight, groups, "inputs, outputs / groups")
    _check_channels(op, rank, x, weight, weight[0])
    channels = weight[1] * groups
    check_part(op, "the bias", bias, (channels,))
    sizes = []
    for size, span, step, gap, cut, extra in zip(
        x[-rank:],
        _spans(op, weight[2:], dilation, rank),
        per_axis(op, "stride", stride, rank),
        per_axis(op, "dilation", dilation, rank),
        per_axis(op, "padding", padding, rank, least=0),
        per_axis(op, "output_padding", output_padding, rank, least=0),
        strict=True,
    ):
        if is_below(step, extra + 1) and is_below(gap, extra + 1):
            raise ShapeError(
                f"{op}: output_padding must be below the stride or the dilation, got {extra}"
            )
        full = (size - 1) * step + span + extra
        sizes.append(full - 2 * cut)
        if is_below(sizes[-1], 1):
            raise ShapeError(f"{op}: a padding of {cut} leaves nothing of size {full}: {show(x)}")
    return (*x[: -rank - 1], channels, *sizes)


def pool(
    op: str,
    rank: int,
    x: Shape,
    kernel: PerAxis,
    stride: PerAxis | None,
    padding: PerAxis,
    dilation: PerAxis,
    ceil_mode: bool,
) -> Shape:
    _check_layout(op, x, rank)
    spans = _spans(op, kernel, dilation, rank)
    steps = per_axis(op, "stride", kernel if stride is None else stride, rank)
    totals = []
    for size, taps, gap, span, step, before in zip(
        x[-rank:],
        per_axis(op, "the kernel", kernel, rank),
        per_axis(op, "dilation", dilation, rank),
        spans,
        steps,
        per_axis(op, "padding", padding, rank, least=0),
        strict=True,
    ):
        if is_below(taps, 2 * before) or (is_below(0, before) and is_below(size, gap)):
            raise ShapeError(
                f"{op}: a window could hold only padding: keep the padding, {before}, within half "
                f"the kernel, {taps}, and the dilation, {gap}, within {show(x)}"
            )
        after = before
        if ceil_mode:  # a last window may hang over the end, if it starts inside the input
            most, wanted = span - 1, before + (step - 1)
            is_known = isinstance(most - wanted, int)
            after = DYN if not is_known else most if is_below(most, wanted) else wanted
        totals.append(before + after)
    return (*x[:-rank], *_slid(op, x, spans, steps, tuple(totals)))


def adaptive_pool(op: str, rank: int, x: Shape, size: Dim | tuple[Dim | None, ...]) -> Shape:
    """`None` keeps the size of an axis."""
    _check_layout(op, x, rank)
    if isinstance(size, tuple) and len(size) == rank:
        size = tuple(own if n is None else n for own, n in zip(x[-rank:], size, strict=True))
    return (*x[:-rank], *per_axis(op, "output_size", cast(PerAxis, size), rank))


def patches(
    op: str, x: Shape, kernel: PerAxis, dilation: PerAxis, padding: PerAxis, stride: PerAxis
) -> Shape:
    """How many patches an image has, down and across."""
    _check_layout(op, x, 2)
    taps = per_axis(op, "the kernel", kernel, 2)
    spans = _spans(op, taps, dilation, 2)
    return _slid(op, x, spans, stride, total_padding(op, taps, padding, dilation))


def fold(op: str, x: Shape, size: PerAxis, kernel: PerAxis, *settings: PerAxis) -> Shape:
    """The image of this size that has the patches `x`. `settings` are those of `patches`."""
    if len(x) not in (2, 3):
        raise RankError(
            f"{op}: expected (batch, channels * taps, patches), with or without batch, "
            f"got {show(x)}"
        )
    rows, taps = x[-2], product(per_axis(op, "the kernel", kernel, 2))
    if isinstance(rows, int) and isinstance(taps, int) and rows % taps:
        raise ShapeError(f"{op}: {rows} rows do not divide into kernels of {taps} taps: {show(x)}")
    image = (*x[:-2], rows // taps, *per_axis(op, "output_size", size, 2))
    if differ(x[-1], count := product(patches(op, image, kernel, *settings))):
        raise ShapeError(
            f"{op}: an image of {show(image[-2:])} has {count} patches, got {x[-1]} in {show(x)}: "
            "give the settings that unfold was given"
        )
    return image
