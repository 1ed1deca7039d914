"""Calling NumPy's or CuPy's LAPACK, so that a bad matrix has the same outcome on both.

NumPy raises without saying which matrix failed, and CuPy does not raise at all. Neither looks for
NaN first, on which LAPACK may print, or iterate for ever.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from shapegrad._backends.backend import Array, Kernel, Namespace
from shapegrad._backends.blas import ONE_BLAS_THREAD
from shapegrad._rules.errors import LinAlgError


def lapack_kernel(name: str, is_check: bool = True) -> Callable[[Callable[..., Any]], Kernel]:
    """Makes a kernel of the function below it, which calls LAPACK. Unless it is said never to
    raise, a compiled function runs it even where nothing reads its result."""

    def made(reference: Callable[..., Any]) -> Kernel:
        def on_one_thread(xp: Namespace, *args: object) -> Any:
            try:
                with ONE_BLAS_THREAD:
                    return reference(xp, *args)
            except np.linalg.LinAlgError as error:
                raise LinAlgError(f"{name}: LAPACK gave up ({error}): rescale the matrix") from None

        return Kernel(name, on_one_thread, is_check=is_check)

    return made


def failure(op: str, index: tuple[int, ...], cause: str) -> LinAlgError:
    which = f"matrix {[int(x) for x in index]} of the batch" if index else "the matrix"
    return LinAlgError(f"{op}: {which} {cause}")


def refuse(xp: Namespace, op: str, is_bad: Array, cause: str) -> None:
    """Raises for the first matrix for which `is_bad`, of the batch's shape, holds."""
    if is_bad.any():
        index = np.unravel_index(int(xp.argmax(is_bad.ravel())), is_bad.shape)
        raise failure(op, tuple(map(int, index)), cause)


def is_finite(xp: Namespace, a: Array) -> Array:
    """Whether each matrix of the batch is finite throughout."""
    return xp.all(xp.isfinite(a), (-2, -1))


def finite(xp: Namespace, op: str, a: Array) -> Array:
    cause = "has a NaN or an infinity: find where it came from with sg.detect_anomaly()"
    refuse(xp, op, ~is_finite(xp, a), cause)
    return a


def or_identity(xp: Namespace, is_good: Array, a: Array) -> Array:
    """`a`, with the identity in place of each matrix that LAPACK must not see."""
    return xp.where(is_good[..., None, None], a, xp.eye(a.shape[-1], dtype=a.dtype))


def or_nan(xp: Namespace, is_good: Array, result: Array) -> Array:
    """`result`, with NaN for each matrix that `or_identity` replaced."""
    return xp.where(
        is_good.reshape(is_good.shape + (1,) * (result.ndim - is_good.ndim)), result, np.nan
    )


def attempt(routine: Callable[..., Array], *args: Array) -> Array | None:
    """The routine's result, or `None` if NumPy refuses one of the matrices."""
    try:
        return routine(*args)
    except np.linalg.LinAlgError:
        return None
