import math

import shapegrad as sg

from ._adapting import cast


def _like(f):
    return lambda x, *value, dtype=None: f(cast(x, dtype), *value)


def _new(f):
    return lambda x, *args, dtype=None: f(*args, dtype or x.dtype)


def _cosine_window(n, a, sym, dtype):
    if n < 2:
        return sg.ones((n,), dtype)
    angles = sg.linspace(0, 2 * math.pi, n + (not sym), dtype)[:n]
    return sum((-1) ** k * weight * (angles * k).cos() for k, weight in enumerate(a))


def _indices(mask):
    return sg.stack(sg.nonzero(mask))


DIRECT = {
    "zeros": sg.zeros,
    "ones": sg.ones,
    "full": sg.full,
    "zeros_like": _like(sg.zeros_like),
    "ones_like": _like(sg.ones_like),
    "full_like": _like(sg.full_like),
    "new_zeros": _new(sg.zeros),
    "new_ones": _new(sg.ones),
    "new_full": _new(sg.full),
    "fill": lambda x, value: sg.full_like(x, value),
    "eye": sg.eye,
    "arange": lambda start, end=None, *step, **options: sg.arange(start, end, *step, **options),
    "linspace": sg.linspace,
    "nn.functional.one_hot": lambda x, num_classes: x.one_hot(
        x.max().item() + 1 if num_classes == -1 else num_classes, sg.i64
    ),
}

COMPOSED = {
    "logspace": lambda start, stop, n, base=10.0, dtype=None: (
        base ** sg.linspace(start, stop, n, dtype)
    ),
    "tril_indices": lambda n, m, k=0, *, dtype: _indices(sg.tri(n, m, k, sg.bool_)).astype(dtype),
    "triu_indices": lambda n, m, k=0, *, dtype: _indices(~sg.tri(n, m, k - 1, sg.bool_)).astype(
        dtype
    ),
    "signal.windows.general_cosine": _cosine_window,
    "signal.windows.hann": lambda n, **options: _cosine_window(n, (0.5, 0.5), **options),
    "signal.windows.hamming": lambda n, **options: _cosine_window(n, (0.54, 0.46), **options),
    "signal.windows.blackman": lambda n, **options: _cosine_window(n, (0.42, 0.5, 0.08), **options),
}
