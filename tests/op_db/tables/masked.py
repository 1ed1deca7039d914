"""`torch.masked`: what a mask leaves out is filled with a value that has no effect."""

import math

import shapegrad as sg

from ._adapting import every_axis_if_empty, highest, lowest


def _filled(x, mask, value):
    return x if mask is None else sg.where(mask, x, value)


def _reduction(f, neutral):
    def adapter(x, axis=None, mask=None, **options):
        value = neutral(x) if callable(neutral) else neutral
        return f(_filled(x, mask, value), every_axis_if_empty(axis), **options)

    return adapter


def _keeping_dtype(f):
    """PyTorch gives these results in the dtype of the input, even if they are indices."""
    return lambda x, *args, **options: f(x, *args, **options).astype(x.dtype)


def _norm(x, ord, **options):
    return _reduction(sg.norm, 0 if ord >= 0 else math.inf)(x, ord=ord, **options)


def _mean(x, **options):
    total = _reduction(sg.sum, 0)
    return total(x, **options) / total(sg.ones_like(x), **options)


def _var(x, axis=None, unbiased=True, *, keepdims=False, correction=None, mask=None):
    if isinstance(axis, bool):
        axis, unbiased = None, axis
    deviations = x - _mean(x, axis=axis, keepdims=True, mask=mask)
    squares = _filled(deviations, mask, 0).abs().square().sum(axis, keepdims)
    count = _filled(sg.ones_like(x).abs(), mask, 0).sum(axis, keepdims)
    return squares / (count - (int(unbiased) if correction is None else correction)).relu()


DIRECT = {}

COMPOSED = {
    "masked.sum": _reduction(sg.sum, 0),
    "masked.prod": _reduction(sg.prod, 1),
    "masked.cumsum": _keeping_dtype(_reduction(sg.cumsum, 0)),
    "masked.cumprod": _keeping_dtype(_reduction(sg.cumprod, 1)),
    "masked.amax": _reduction(sg.max, lowest),
    "masked.amin": _reduction(sg.min, highest),
    "masked.argmax": _keeping_dtype(_reduction(sg.argmax, lowest)),
    "masked.argmin": _keeping_dtype(_reduction(sg.argmin, highest)),
    "masked.logsumexp": _reduction(sg.logsumexp, -math.inf),
    "masked.softmax": _reduction(sg.softmax, -math.inf),
    "masked.log_softmax": _reduction(sg.log_softmax, -math.inf),
    "masked.softmin": lambda x, axis, mask: _filled(-x, mask, -math.inf).softmax(axis),
    "masked.mean": _mean,
    "masked.var": _keeping_dtype(_var),
    "masked.std": _keeping_dtype(lambda *args, **options: _var(*args, **options).sqrt()),
    "masked.norm": _norm,
    "masked.normalize": lambda x, ord, axis: x / x.norm(axis, True, ord=ord).clip(1e-12),
    "masked.logaddexp": lambda a, b, input_mask, other_mask: sg.logaddexp(
        _filled(a, input_mask, -math.inf), _filled(b, other_mask, -math.inf)
    ),
}
