"""The layers' shape rules, in one table that both `nn` and the plugin read."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, field

from shapegrad._rules import dtypes, functional, indexing, shapes, windows
from shapegrad._rules.dtypes import DTypeRule
from shapegrad._rules.errors import RankError, ShapeError
from shapegrad._rules.shapes import Shape, check_part, created, show
from shapegrad._rules.symbols import DYN, Dim, differ, floor_divide, is_below, multiply
from shapegrad._rules.windows import PerAxis


@dataclass(frozen=True)
class LayerRule:
    """`shape(name, x, *arguments, *inputs)` is the shape of the layer's result."""

    shape: Callable[..., Shape]
    # The constructor's arguments that decide shapes, and so the class's type parameters, each
    # with its default. They are attributes too.
    arguments: dict[str, object] = field(default_factory=dict)
    inputs: tuple[str, ...] = ()  # of the call, after the first; each may be left out
    takes: DTypeRule = dtypes.floating
    has_state: bool = True  # and so has a dtype and a device


def in_sequence(index: int, message: object, container: str = "Sequential") -> str:
    """An error of one layer, as its container reports it."""
    return f"{container}: layer {index}: {message}"


def check_input_count(count: int | None, layers: int) -> None:
    if count != layers or not layers:
        given = "no tuple" if count is None else count
        raise ShapeError(
            f"AddInto: expected a tuple of inputs, one for each of {layers} layers, got {given}"
        )


def _check_divides(op: str, size: Dim, what: str, count: Dim, parts: str) -> None:
    created(op, (size,))
    if is_below(count, 1) or (isinstance(size, int) and isinstance(count, int) and size % count):
        raise ShapeError(f"{op}: {size} {what} do not divide into {count} {parts}")


def conv_weight(op: str, rank: int, first: Dim, second: Dim, kernel: PerAxis, groups: Dim) -> Shape:
    for channels in (first, second):
        _check_divides(op, channels, "channels", groups, "groups")
    return (first, floor_divide(second, groups), *windows.per_axis(op, "the kernel", kernel, rank))


def _countable(groups: Dim, *channels: Dim) -> Dim:
    """Groups decide no size of the result, so among symbolic sizes they are left out."""
    return groups if all(isinstance(size, int) for size in (groups, *channels)) else 1


def _conv(
    rank: int,
    op: str,
    x: Shape,
    inputs: Dim,
    outputs: Dim,
    kernel: PerAxis,
    stride: PerAxis,
    padding: PerAxis | str,
    dilation: PerAxis,
    groups: Dim,
) -> Shape:
    groups = _countable(groups, inputs, outputs)
    weight = conv_weight(op, rank, outputs, inputs, kernel, groups)
    return windows.conv(op, rank, x, weight, None, stride, padding, dilation, groups)


def _conv_transpose(
    op: str,
    x: Shape,
    inputs: Dim,
    outputs: Dim,
    kernel: PerAxis,
    stride: PerAxis,
    padding: PerAxis,
    extra: PerAxis,
    groups: Dim,
    dilation: PerAxis,
) -> Shape:
    groups = _countable(groups, inputs, outputs)
    weight = conv_weight(op, 2, inputs, outputs, kernel, groups)
    return windows.conv_transpose(op, x, weight, None, stride, padding, extra, groups, dilation)


def _avg_pool(
    op: str, x: Shape, kernel: PerAxis, stride: PerAxis | None, padding: PerAxis, ceil_mode: bool
) -> Shape:
    return windows.pool(op, x, kernel, stride, padding, 1, ceil_mode)


def _global_pool(op: str, x: Shape) -> Shape:
    return windows.pool(op, x, 1, 1, 0, 1, False)[:-2]


def _per_channel(op: str, x: Shape, channels: Dim, ranks: range, layout: str) -> Shape:
    created(op, (channels,))
    if len(x) not in ranks:
        raise RankError(f"{op}: expected (batch, channels, {layout}), got {show(x)}")
    if differ(x[1], channels):
        raise ShapeError(f"{op}: expected {channels} channels, got {x[1]}: axis 1 of {show(x)}")
    return x


def _group_norm(op: str, x: Shape, groups: Dim, channels: Dim) -> Shape:
    _check_divides(op, channels, "channels", groups, "groups")
    return _per_channel(op, x, channels, range(2, 64), "...")


def _layer_norm(op: str, x: Shape, sizes: PerAxis) -> Shape:
    if sizes == DYN:
        return x
    normalized = created(op, sizes if isinstance(sizes, tuple) else (sizes,))
    return functional.layer_norm(op, x, normalized, None, None)


def _prelu(op: str, x: Shape, count: Dim) -> Shape:
    if count != DYN:
        functional.prelu_slopes(x, created(op, (count,)))
    return x


def _sequences(op: str, x: Shape, width: Dim, what: str = "input") -> None:
    if len(x) < 2:
        raise RankError(f"{op}: the {what} must be (batch, length, {width}), got {show(x)}")
    if differ(x[-1], width):
        raise ShapeError(f"{op}: expected {width} {what} features, got {x[-1]}: {show(x)}")


def _attention(
    op: str,
    x: Shape,
    width: Dim,
    heads: Dim,
    key: Shape | None,
    value: Shape | None,
    mask: Shape | None,
    key_mask: Shape | None,
    source: str = "key",
) -> Shape:
    _check_divides(op, width, "features", heads, "heads")
    _sequences(op, x, width)
    key = x if key is None else key
    _sequences(op, key, width, source)
    check_part(op, f"the {source}", key, (*x[:-2], *key[-2:]))
    check_part(op, "the value", value, key)
    check_part(op, f"the {source} mask", key_mask, key[:-1])
    if mask is not None:
        scores = (*x[:-2], heads, x[-2], key[-2])
        if 2 < len(mask) < len(scores):
            raise ShapeError(
                f"{op}: the mask must be (queries, keys), or have every axis of the scores: "
                f"{show(mask)} for {show(scores)}. For one mask an example, unsqueeze(1) it"
            )
        shapes.covered(op, scores, "the mask", mask, whose="the scores")
    return x


def _encoder(op: str, x: Shape, width: Dim, heads: Dim, *masks: Shape | None) -> Shape:
    return _attention(op, x, width, heads, None, None, masks[0], masks[1])


def _decoder(
    op: str, x: Shape, width: Dim, heads: Dim, memory: Shape | None, *masks: Shape | None
) -> Shape:
    _encoder(op, x, width, heads, masks[0], masks[2])
    return _attention(op, x, width, heads, memory, None, masks[1], masks[3], "memory")


def _transformer(
    op: str, source: Shape, width: Dim, heads: Dim, target: Shape | None, *masks: Shape | None
) -> Shape:
    _encoder(op, source, width, heads, masks[0], masks[3])
    target = source if target is None else target
    return _decoder(op, target, width, heads, source, masks[1], masks[2], masks[4], masks[3])


def recurrent_state(x: Shape, hidden: Dim, layers: Dim, bidirectional: bool) -> Shape:
    return multiply(layers, 2 if bidirectional else 1), x[0], hidden


def _recurrent(
    op: str,
    x: Shape,
    inputs: Dim,
    hidden: Dim,
    layers: Dim,
    bidirectional: bool,
    state: Shape | None,
) -> Shape:
    if any(is_below(size, 1) for size in (inputs, hidden, layers)):
        raise ShapeError(
            f"{op}: sizes and num_layers must be positive, got {show((inputs, hidden, layers))}"
        )
    if len(x) != 3:
        raise RankError(f"{op}: expected (batch, length, {inputs}), got {show(x)}")
    _sequences(op, x, inputs)
    check_part(op, "the state", state, recurrent_state(x, hidden, layers, bidirectional))
    return (*x[:2], multiply(hidden, 2 if bidirectional else 1))


def _named(*required: str, **defaults: object) -> dict[str, object]:
    return dict.fromkeys(required, DYN) | defaults


# The arguments that may be a tuple, with a number for each axis.
PER_AXIS = (
    "kernel_size",
    "stride",
    "padding",
    "output_padding",
    "dilation",
    "normalized_shape",
    "scale_factor",
    "size",
    "sizes",
)

_CHANNELS = ("in_channels", "out_channels", "kernel_size")
_CONV = _named(*_CHANNELS, stride=1, padding=0, dilation=1, groups=1)
_POOL = _named("kernel_size", stride=None, padding=0, dilation=1, ceil_mode=False)
_RECURRENT = _named("input_size", "hidden_size", num_layers=1, bidirectional=False)
_MODEL = _named("d_model", "nhead")

LAYERS = {
    "Linear": LayerRule(
        lambda op, x, inputs, outputs: shapes.linear(op, x, created(op, (inputs, outputs))[::-1]),
        _named("in_features", "out_features"),
    ),
    "Embedding": LayerRule(
        lambda op, x, *sizes: indexing.embedding(op, x, created(op, sizes)),
        _named("num_embeddings", "embedding_dim"),
        takes=dtypes.indices,
    ),
    "Conv1d": LayerRule(functools.partial(_conv, 1), _CONV),
    "Conv2d": LayerRule(functools.partial(_conv, 2), _CONV),
    "ConvTranspose2d": LayerRule(
        _conv_transpose,
        _named(*_CHANNELS, stride=1, padding=0, output_padding=0, groups=1, dilation=1),
    ),
    "BatchNorm1d": LayerRule(
        lambda op, x, channels: _per_channel(op, x, channels, range(2, 4), "[length]"),
        _named("num_features"),
    ),
    "BatchNorm2d": LayerRule(
        lambda op, x, channels: _per_channel(op, x, channels, range(4, 5), "height, width"),
        _named("num_features"),
    ),
    "GroupNorm": LayerRule(_group_norm, _named("num_groups", "num_channels")),
    "LayerNorm": LayerRule(_layer_norm, _named("normalized_shape")),
    "RMSNorm": LayerRule(_layer_norm, _named("normalized_shape")),
    "PReLU": LayerRule(_prelu, _named(num_parameters=1)),
    "MaxPool2d": LayerRule(windows.pool, _POOL, takes=dtypes.numeric, has_state=False),
    "MinPool2d": LayerRule(windows.pool, _POOL, takes=dtypes.numeric, has_state=False),
    "AvgPool2d": LayerRule(
        _avg_pool, _named("kernel_size", stride=None, padding=0, ceil_mode=False), has_state=False
    ),
    "GlobalMaxPool2d": LayerRule(_global_pool, takes=dtypes.numeric, has_state=False),
    "GlobalMinPool2d": LayerRule(_global_pool, takes=dtypes.numeric, has_state=False),
    "GlobalAvgPool2d": LayerRule(_global_pool, has_state=False),
    "Upscale2d": LayerRule(
        windows.upscale,
        _named(scale_factor=None, size=None),
        takes=dtypes.unrestricted,
        has_state=False,
    ),
    "Flatten": LayerRule(
        lambda op, x, start, end: shapes.flatten(x, start, end),
        _named(start_axis=1, end_axis=-1),
        takes=dtypes.unrestricted,
        has_state=False,
    ),
    "Unflatten": LayerRule(
        lambda op, x, axis, sizes: shapes.unflatten(
            op, x, axis, sizes if isinstance(sizes, tuple) else (sizes,)
        ),
        _named("axis", "sizes"),
        takes=dtypes.unrestricted,
        has_state=False,
    ),
    "MultiheadAttention": LayerRule(
        _attention, _named("embed_dim", "num_heads"), ("key", "value", "mask", "key_mask")
    ),
    "TransformerEncoderLayer": LayerRule(_encoder, _MODEL, ("mask", "key_mask")),
    "TransformerDecoderLayer": LayerRule(
        _decoder, _MODEL, ("memory", "mask", "memory_mask", "key_mask", "memory_key_mask")
    ),
    "Transformer": LayerRule(
        _transformer,
        _named(d_model=512, nhead=8),
        ("tgt", "src_mask", "tgt_mask", "memory_mask", "src_key_mask", "tgt_key_mask"),
    ),
    "LSTM": LayerRule(_recurrent, _RECURRENT, ("state",)),
    "GRU": LayerRule(_recurrent, _RECURRENT, ("state",)),
}
