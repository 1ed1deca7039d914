"""The error of the vector functions, in units in the last place, against the next wider type."""

import math
from argparse import Namespace
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from timing import show
from workloads import Array

STRIDE = 251  # through every bit pattern of f32
SAMPLES = 2_000_000  # of f64

FUNCTIONS: dict[str, Callable[[Array], Array]] = {
    **{name: getattr(np, name) for name in ("exp", "expm1", "log", "log1p", "tanh", "sin", "cos")},
    "erf": lambda x: np.fromiter(map(math.erf, x.astype(float).tolist()), float),
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
}


def _inputs(dtype: Any) -> Iterator[Array]:
    yield np.array([0, -0.0, np.inf, -np.inf, np.nan], dtype)
    if dtype is np.float32:
        yield np.arange(0, 2**32, STRIDE, dtype=np.uint32).view(dtype)
    else:
        rng = np.random.default_rng(0)
        yield rng.integers(0, 2**64, SAMPLES // 2, np.uint64).view(dtype)
        yield rng.standard_normal(SAMPLES // 2) * 4.0 ** rng.integers(-1, 5, SAMPLES // 2)


def _error(name: str, x: Array) -> float:
    """Infinite if an infinity or a NaN is not where it should be."""
    import shapegrad as sg

    actual = getattr(sg, name)(sg.tensor(x)).numpy()
    with np.errstate(all="ignore"):
        exact = FUNCTIONS[name](x.astype(float if x.dtype == np.float32 else np.longdouble))
        rounded = exact.astype(x.dtype)
        finite = np.isfinite(rounded)
        errors = np.abs(actual - exact)[finite] / np.spacing(np.abs(rounded[finite]))
    if not np.array_equal(actual[~finite], rounded[~finite], equal_nan=True):
        return math.inf
    return float(errors.max(initial=0))


def run(options: Namespace) -> None:
    rows = [
        [label, *(f"{max(_error(name, x) for x in _inputs(dtype)):.1f}" for name in FUNCTIONS)]
        for label, dtype in (("`f32`", np.float32), ("`f64`", np.float64))
    ]
    show("The largest error, in units in the last place.", ["", *FUNCTIONS], rows)
