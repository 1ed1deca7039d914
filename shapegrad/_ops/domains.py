"""Checking that values lie where they must.

The check is an operation without outputs, so a compiled function repeats it at each replay, and
under `vmap` it covers every example.
"""

from __future__ import annotations

import math
import sys
from collections.abc import Callable
from dataclasses import dataclass

from shapegrad._backends.backend import Array, Namespace, Static, kernel
from shapegrad._core.batching import leading
from shapegrad._core.bind import bind
from shapegrad._core.primitive import Inferred, Primitive
from shapegrad._core.spec import TensorSpec
from shapegrad._types.annotations import AnyTensor


@dataclass(frozen=True, eq=False)
class Domain(Static):
    """The numbers from `low` to `high`, both included. NaN is outside unless `takes_nan`."""

    low: float
    high: float
    wording: str  # which completes "it must be"
    is_whole: bool = False
    takes_nan: bool = False
    error: type[Exception] = ValueError


LARGEST = sys.float_info.max
NUMBER = Domain(-math.inf, math.inf, "a number")
FINITE = Domain(-LARGEST, LARGEST, "finite")
POSITIVE = Domain(math.ulp(0), LARGEST, "positive and finite")
NOT_NEGATIVE = Domain(0, LARGEST, "finite and at least 0")
PROBABILITY = Domain(0, 1, "from 0 to 1")


@kernel("check_domain", is_check=True)
def _KERNEL(
    xp: Namespace,
    x: Array,
    low: float,
    high: float,
    is_whole: bool,
    takes_nan: bool,
    complaint: Callable[[float], Exception],
) -> None:
    wide = x.astype(xp.float64)
    is_inside = (wide >= low) & (wide <= high)
    if is_whole:
        is_inside &= wide == xp.floor(wide)
    if takes_nan:
        is_inside |= wide != wide
    if not xp.all(is_inside):
        raise complaint(float(xp.ravel(wide)[xp.argmin(xp.ravel(is_inside))]))


def _infer(op: str, x: TensorSpec, *, what: str, domain: Domain, fix: str) -> Inferred:
    def complaint(found: float) -> Exception:
        shown = f"{found:.7g}"
        if float(shown) in (domain.low, domain.high):  # the rounding hides what is wrong with it
            shown = repr(found)
        problem = f"{op}: {what} must be {domain.wording}, got {shown}"
        return domain.error(f"{problem}: {fix}" if fix else problem)

    limits = {"low": domain.low, "high": domain.high, "is_whole": domain.is_whole}
    return [], limits | {"takes_nan": domain.takes_nan, "complaint": complaint}


_CHECK = Primitive("check_domain", _infer, _KERNEL, batch=leading)


def check_domain(op: str, what: str, x: AnyTensor, domain: Domain, fix: str = "") -> None:
    """Raises, with the first offending element, unless all of `x` lies in the domain."""
    bind(_CHECK, x, name=op, what=what, domain=domain, fix=fix)
