"""Rules for the functions in `nn`."""

import functools
from collections.abc import Callable
from dataclasses import replace

from shapegrad._rules import dtypes, functional, indexing, shapes, windows
from shapegrad._rules.shapes import Shape
from shapegrad._rules.symbols import DYN
from shapegrad.mypy._call import Call, Rule
from shapegrad.mypy._codec import ANY, Static, number_of
from shapegrad.mypy._operations.operands import beside, shape_of, with_parts
from shapegrad.mypy._patterns import OneOf, Pattern, infer


def _floats(op: str, x: Static, *parts: Static | None) -> Static:
    together = with_parts(op, x, *parts)
    dtypes.floating(op, together.dtype)
    return together


def linear(op: str, x: Static, weight: Static, bias: Static | None) -> Static:
    result = _floats(op, x, weight)
    shape = infer(shapes.linear, op, x.shape, weight.shape, shape_of(bias))
    return replace(with_parts(op, result, bias), shape=shape)


def _convolution(op: str, shape_rule: Callable[..., Shape], **defaults: int) -> Rule:
    def rule(call: Call) -> Static:
        x, weight, bias = call.tensor(0), call.tensor(1), call.optional_tensor("bias")
        together = _floats(op, x, weight, bias)
        settings = [
            call.per_axis(name, default, name == "padding" and "transpose" not in op)
            for name, default in defaults.items()
        ]
        return replace(
            together, shape=infer(shape_rule, x.shape, weight.shape, shape_of(bias), *settings)
        )

    return rule


def _conv(op: str, rank: int) -> Rule:
    shape_rule = functools.partial(windows.conv, op, rank)
    return _convolution(op, shape_rule, stride=1, padding=0, dilation=1, groups=1)


def _conv_transpose(op: str) -> Rule:
    shape_rule = functools.partial(windows.conv_transpose, op)
    return _convolution(op, shape_rule, stride=1, padding=0, output_padding=0, groups=1, dilation=1)


def _pool(op: str, averages: bool = False) -> Rule:
    def rule(call: Call) -> Static:
        x = call.tensor(0)
        (dtypes.floating if averages else dtypes.numeric)(op, x.dtype)
        settings = (
            call.per_axis("kernel_size", 1),
            call.per_axis("stride"),
            call.per_axis("padding", 0),
        )
        dilation = 1 if averages else call.per_axis("dilation", 1)
        ceil_mode = call.choice("ceil_mode", False, True)
        return replace(x, shape=infer(windows.pool, op, x.shape, *settings, dilation, ceil_mode))

    return rule


def _upscale(call: Call) -> Static:
    op, x = "upscale2d", call.tensor(0)
    if call.choice("mode", "nearest", "bilinear").values == ["bilinear"]:
        dtypes.floating(op, x.dtype)
    options = [
        OneOf([None, DYN]) if call.given(name) and call.may_be_none(name) else call.per_axis(name)
        for name in ("scale_factor", "size")
    ]
    return replace(x, shape=infer(windows.upscale, op, x.shape, *options))


def _layer_norm(op: str, has_bias: bool) -> Rule:
    def rule(call: Call) -> Static:
        x, weight = call.tensor(0), call.optional_tensor("weight")
        bias = call.optional_tensor("bias") if has_bias else None
        together, key = _floats(op, x, weight, bias), "normalized_shape"
        sizes = Pattern((call.size(key),)) if number_of(call.given(key) or ANY) else call.sizes(key)
        infer(functional.layer_norm, op, x.shape, sizes, shape_of(weight), shape_of(bias))
        return together

    return rule


def _batch_norm(call: Call) -> Static:
    op, x = "batch_norm", call.tensor(0)
    parts = list(map(call.optional_tensor, ("running_mean", "running_var", "weight", "bias")))
    together, training = _floats(op, x, *parts), call.choice("training", False, True)
    infer(functional.batch_norm, op, x.shape, training, *map(shape_of, parts))
    return together


def _embedding(call: Call) -> Static:
    op, index, weight = "embedding", call.tensor(0), call.tensor(1)
    both = beside(op, index, weight)
    dtypes.indices(op, index.dtype)
    return replace(
        both, dtype=weight.dtype, shape=infer(indexing.embedding, op, index.shape, weight.shape)
    )


def _attention(call: Call) -> Static:
    op, mask = "attention", call.optional_tensor("mask")
    q, k, v = map(call.tensor, range(3))
    together = _floats(op, q, k, v)
    if mask is not None:
        together = beside(op, together, mask)
        dtypes.attention_mask(op, together.dtype, mask.dtype)
    return replace(
        together, shape=infer(functional.attention, op, q.shape, k.shape, v.shape, shape_of(mask))
    )


RULES: dict[str, Rule] = {
    "_linear.linear": lambda call: linear(
        "linear", call.tensor(0), call.tensor(1), call.optional_tensor("bias")
    ),
    "_convolution.conv1d": _conv("conv1d", 1),
    "_convolution.conv2d": _conv("conv2d", 2),
    "_convolution.conv_transpose2d": _conv_transpose("conv_transpose2d"),
    "_pooling.max_pool2d": _pool("max_pool2d"),
    "_pooling.min_pool2d": _pool("min_pool2d"),
    "_pooling.avg_pool2d": _pool("avg_pool2d", averages=True),
    "_pooling.upscale2d": _upscale,
    "_norms.layer_norm": _layer_norm("layer_norm", has_bias=True),
    "_norms.rms_norm": _layer_norm("rms_norm", has_bias=False),
    "_norms.batch_norm": _batch_norm,
    "_dropout.dropout": lambda call: _floats("dropout", call.tensor(0)),
    "_embedding.embedding": _embedding,
    "_attention.attention": _attention,
}
