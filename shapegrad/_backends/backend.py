"""Kernels, and the back ends that run them."""

from __future__ import annotations

import contextvars
import functools
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np

from shapegrad._backends.observer import current
from shapegrad._rules.dtypes import DType, bf16, bool_, c64, c128, f16, f32, f64, i32, i64, u8

Array: TypeAlias = Any  # an array of some back end's namespace
Namespace: TypeAlias = Any  # `numpy`, or a module with the same functions
Run: TypeAlias = Callable[..., Array]  # `Backend.run`


class Static:
    """An object that never changes and holds no data, so that a cache may key on its identity."""

    __slots__ = ()


# `bf16` joins these two tables on first use: importing `ml_dtypes` takes longer than NumPy does.
class _ArrayDTypes(dict[type[DType], np.dtype[Any]]):
    def __missing__(self, dtype: type[DType]) -> np.dtype[Any]:
        if dtype is not bf16:
            raise KeyError(dtype)
        import ml_dtypes

        return self.setdefault(bf16, np.dtype(ml_dtypes.bfloat16))


class _DTypes(dict[np.dtype[Any], type[DType]]):
    def __missing__(self, array_dtype: np.dtype[Any]) -> type[DType]:
        if array_dtype.name != "bfloat16" or not array_dtype.isnative:
            raise KeyError(array_dtype)
        return self.setdefault(array_dtype, bf16)


_NUMPY_NAMES: dict[type[DType], str] = {f16: "float16", f32: "float32", f64: "float64"}
_NUMPY_NAMES |= {i32: "int32", i64: "int64", u8: "uint8", bool_: "bool"}
_NUMPY_NAMES |= {c64: "complex64", c128: "complex128"}
ARRAY_DTYPES = _ArrayDTypes({x: np.dtype(code) for x, code in _NUMPY_NAMES.items()})
DTYPES = _DTypes({array_dtype: dtype for dtype, array_dtype in ARRAY_DTYPES.items()})


@dataclass(frozen=True, slots=True)
class Kernel:
    """A named computation on arrays.

    `reference(xp, *args)` defines it, using only the array namespace `xp`. A back end may have
    a native version under the same name. A fused kernel has no reference: its operation has a
    decomposition instead. A kernel returns an array or a tuple of them, unless it only writes or
    checks.
    """

    name: str
    reference: Callable[..., Array] | None = None
    writes: tuple[int, ...] = ()  # the arguments that it changes
    is_quiet: bool = False  # it does no arithmetic, so NumPy has nothing to warn of
    is_check: bool = False  # it is worth running for the error that it may raise, even if unread
    is_resumable: bool = False  # it writes, and a second run does only what the first left undone
    uses_bf16: bool = False  # its native version may round the operands of products to `bf16`
    # The arguments that may be held in 16 bits, though the tensor's dtype is wider.
    reads_narrow: tuple[int, ...] = ()
    native_name: str = field(init=False)

    def __post_init__(self) -> None:
        object.__setattr__(
            self, "native_name", f"{self.name}_bf16" if self.uses_bf16 else self.name
        )


def kernel(name: str, **traits: Any) -> Callable[[Callable[..., Array]], Kernel]:
    """Makes a kernel of the function below it."""
    return lambda reference: Kernel(name, reference, **traits)


@dataclass(frozen=True, slots=True, eq=False)
class Backend(Static):
    name: str
    xp: Namespace
    to_host: Callable[[Array], np.ndarray[Any, Any]]
    native_kernels: Mapping[str, Run]  # each may decline a case, by returning `None`
    wait: Callable[[], None] = lambda: None  # until the kernels that were started have finished

    @functools.lru_cache(maxsize=1024)  # noqa: B019 (a back end is never freed)
    def candidates(self, kernel: Kernel) -> tuple[Run, ...]:
        """The kernel's implementations here, in the order in which to try them."""
        native = self.native_kernels.get(kernel.native_name)
        found: list[Run] = [native] if native else []
        if kernel.reference is not None:
            quietly = functools.partial(_quietly, kernel.reference, self.xp)
            found.append(
                functools.partial(kernel.reference, self.xp) if kernel.is_quiet else quietly
            )
        return tuple(found)

    def run(self, kernel: Kernel, *args: object) -> Array:
        """The kernel's result, or `None` for a fused kernel that this back end cannot run."""
        if current.observer is not None:
            return current.observer.run(self, kernel, args)
        try:
            native = self.native_kernels.get(kernel.native_name)
            result = None if native is None else native(*args)
            if result is not None or kernel.reference is None:
                return result
            if kernel.is_quiet:
                return kernel.reference(self.xp, *args)
            return _quietly(kernel.reference, self.xp, *args)
        except (MemoryError, ValueError) as error:
            check_memory(kernel.name, error)
            raise


ANY_DEVICE = Backend("?", None, np.asarray, {})  # of a number, or of a tensor on an unknown device

# Infinities and NaN are values like any other. NumPy keeps its handling of them in a context
# variable, and entering a ready context takes a tenth of the time of `np.errstate`.
QUIET = contextvars.Context()
QUIET.run(np.seterr, all="ignore")


def _quietly(reference: Run, xp: Namespace, *args: object) -> Array:
    result = QUIET.copy().run(reference, xp, *args)
    return xp.asarray(result) if isinstance(result, np.generic) else result


# How NumPy words a size that it cannot even count.
_TOO_LARGE = re.compile("array is too big|too large|Maximum allowed (size|dimension) exceeded")


def out_of_memory(op: str) -> MemoryError:
    return MemoryError(f"{op}: the result does not fit in memory: check the sizes, or use fewer")


def check_memory(op: str, error: Exception) -> None:
    """Raises our own error in place of one that means that the result was too large."""
    is_too_large = isinstance(error, ValueError) and _TOO_LARGE.search(str(error))
    if is_too_large or isinstance(error, MemoryError):
        raise out_of_memory(op) from error


UPLOAD = Kernel("upload", lambda xp, host: xp.asarray(host), is_quiet=True)
SAME = Kernel("same", lambda xp, x, *ignored: x, is_quiet=True)
TAKE = Kernel("take", lambda xp, x, key: x[key], is_quiet=True, reads_narrow=(0,))
COPY = Kernel("copy", lambda xp, x: xp.array(x, order="C"), is_quiet=True)
ADD_INTO = Kernel("add_into", lambda xp, total, term: xp.add(total, term, out=total), writes=(0,))
ASSIGN = Kernel(
    "assign", lambda xp, target, source: xp.copyto(target, source), writes=(0,), reads_narrow=(1,)
)
ASTYPE = Kernel("astype", lambda xp, x, dtype: x.astype(dtype, order="C"))
