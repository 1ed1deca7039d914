"""The dtypes, and the rules for combining them.

A dtype is a class, so that one name serves as an argument and as a type. The checker passes
a kind, or `DType` itself, for a dtype that it does not know; the rules let those through.
"""

from collections.abc import Callable
from typing import TypeAlias

from shapegrad._rules.cases import choose
from shapegrad._rules.errors import DTypeError

__all__ = [
    "Bool", "Complex", "DType", "Float", "Int", "bf16", "bool_", "c64", "c128", "f16", "f32", "f64",
    "i32", "i64", "u8",
]  # fmt: skip


class _PrintsAsName(type):
    def __repr__(cls) -> str:
        return cls.__name__


class DType(metaclass=_PrintsAsName):
    """The base of every dtype."""


class Float(DType):
    """The real floating-point dtypes. Only these and the `Complex` ones have gradients."""


class Complex(DType):
    """The complex dtypes."""


class Int(DType):
    """The integer dtypes."""


class Bool(DType):
    """The kind of `bool_`."""


class Storage(DType):
    """The dtypes that hold numbers, to be moved and converted, but not computed with."""


class f32(Float):
    """32-bit floating point: the default."""


class f64(Float):
    """64-bit floating point."""


class c64(Complex):
    """A complex number of two `f32` parts."""


class c128(Complex):
    """A complex number of two `f64` parts."""


class i64(Int):
    """64-bit signed integer."""


class i32(Int):
    """32-bit signed integer."""


class u8(Int):
    """8-bit unsigned integer."""


class bool_(Bool):
    """True or false."""


class f16(Storage):
    """16-bit floating point, for storage."""


class bf16(Storage):
    """16-bit floating point with the range of `f32`, for storage."""


DTypeRule: TypeAlias = Callable[[str, type[DType]], type[DType]]  # from an operand's to a result's

KINDS = (Float, Complex, Int, Bool, Storage)
CONCRETE = (f32, f64, i64, i32, u8, bool_, f16, bf16, c64, c128)
FRACTIONAL = (Float, Complex, Storage)  # a gradient passes through a stored value, as `f32`
UNKNOWN = (DType, *KINDS)

_TAKE_A_PART = "take its .real, its .imag or its abs()"


def same(op: str, a: type[DType], b: type[DType]) -> type[DType]:
    """There is no implicit promotion."""
    if a is b or (b in UNKNOWN and issubclass(a, b)):
        return a
    if a in UNKNOWN and issubclass(b, a):
        return b
    raise DTypeError(f"{op}: dtypes differ, {a} and {b}: convert one with astype()")


def is_kind(dtype: type[DType], kind: type[DType]) -> bool:
    """For a dtype whose kind is not known, both answers are tried."""
    return issubclass(dtype, kind) if issubclass(dtype, KINDS) else choose([True, False])


def of_kind(
    op: str,
    dtype: type[DType],
    *kinds: type[DType],
    what: str = "tensor",
    fix: str = "convert it with astype()",
) -> type[DType]:
    if issubclass(dtype, kinds) or not issubclass(dtype, KINDS):
        return dtype
    if issubclass(dtype, Storage) and Float in kinds:
        raise DTypeError(f"{op}: {dtype} is only for storage: convert it with astype(f32)")
    wanted = " or ".join(kind.__name__ for kind in kinds)
    fix = _TAKE_A_PART if issubclass(dtype, Complex) and Float in kinds else fix
    article = "an" if kinds[0] is Int else "a"
    raise DTypeError(f"{op}: needs {article} {wanted} {what}, got {dtype}: {fix}")


def floating(op: str, dtype: type[DType]) -> type[DType]:
    return of_kind(op, dtype, Float)


def numeric(op: str, dtype: type[DType]) -> type[DType]:
    return of_kind(op, dtype, Float, Int)


def computable(op: str, dtype: type[DType]) -> type[DType]:
    return of_kind(op, dtype, Float, Int, Bool)


def bits(op: str, dtype: type[DType]) -> type[DType]:
    return of_kind(op, dtype, Int, Bool)


def integral(op: str, dtype: type[DType]) -> type[DType]:
    return of_kind(op, dtype, Int)


def unrestricted(op: str, dtype: type[DType]) -> type[DType]:
    return dtype


def summed(op: str, dtype: type[DType]) -> type[DType]:
    if issubclass(computable(op, dtype), Int | Bool):
        return i64
    return dtype if issubclass(dtype, Float) else DType


def or_complex(rule: DTypeRule) -> DTypeRule:
    """The same rule, for an operation that takes complex numbers too."""
    return lambda op, dtype: dtype if issubclass(dtype, Complex) else rule(op, dtype)


inexact: DTypeRule = or_complex(floating)
arithmetic: DTypeRule = or_complex(numeric)


def averaged(op: str, dtype: type[DType]) -> type[DType]:
    return f32 if issubclass(dtype, Bool) else inexact(op, dtype)


def is_mask_of(dtype: type[DType], other: type[DType]) -> bool:
    """Whether it is a `Bool` that may multiply `other`."""
    return issubclass(dtype, Bool) and not issubclass(other, Int | Bool | Storage)


def complex_of(dtype: type[DType]) -> type[DType]:
    """The complex dtype of the same precision."""
    if issubclass(dtype, Complex):
        return dtype
    return c64 if dtype is f32 else c128 if dtype is f64 else Complex


def real_of(dtype: type[DType]) -> type[DType]:
    """The dtype of a complex number's parts. Any other dtype is its own."""
    if not issubclass(dtype, Complex):
        return dtype
    return f32 if dtype is c64 else f64 if dtype is c128 else Float


def converted(op: str, source: type[DType], target: type[DType]) -> type[DType]:
    """No conversion drops an imaginary part."""
    if issubclass(source, Complex) and issubclass(target, Float | Int | Bool | Storage):
        raise DTypeError(
            f"{op}: {target} would drop the imaginary part of {source}: {_TAKE_A_PART}"
        )
    return target


def with_scalar(op: str, dtype: type[DType], scalar: type[DType]) -> type[DType]:
    """A scalar takes the tensor's dtype, unless that would drop a part of it."""
    if issubclass(scalar, Complex) and issubclass(dtype, Float | Int | Bool | Storage):
        raise DTypeError(
            f"{op}: a complex scalar does not fit a tensor of {dtype}: convert it with astype(c64)"
        )
    if issubclass(scalar, Float) and issubclass(dtype, Int | Bool):
        raise DTypeError(
            f"{op}: a float scalar does not fit a tensor of {dtype}: convert it with astype(f32)"
        )
    return dtype


def not_an_operand(op: str, found: str) -> DTypeError:
    return DTypeError(
        f"{op}: expected a tensor or a number, got {found}: make a tensor of it with sg.tensor()"
    )


def requested(op: str, dtype: type[DType], kind: type[DType] = Float) -> type[DType]:
    """A `dtype=` argument."""
    if issubclass(dtype, KINDS) and not issubclass(dtype, kind):
        choices = " or ".join(str(choice) for choice in CONCRETE if issubclass(choice, kind))
        raise DTypeError(f"{op}: cannot make {dtype}: pass {choices} as the dtype")
    return dtype


def condition(op: str, dtype: type[DType]) -> type[DType]:
    return of_kind(op, dtype, Bool, what="condition", fix="make one with a comparison")


def mask(op: str, dtype: type[DType]) -> type[DType]:
    return of_kind(op, dtype, Bool, what="mask", fix="make one with a comparison")


def indices(op: str, dtype: type[DType], *, or_mask: bool = False) -> type[DType]:
    kinds = (Int, Bool) if or_mask else (Int,)
    return of_kind(op, dtype, *kinds, what="index", fix="convert it with astype(i64)")


def attention_mask(op: str, scores: type[DType], mask: type[DType]) -> type[DType]:
    """A mask says where to attend, or is added to the scores."""
    of_kind(op, mask, Bool, Float, what="mask", fix="make one with a comparison")
    return same(op, scores, mask) if issubclass(mask, Float) else scores


def layer_mask(op: str, name: str, scores: type[DType], given: type[DType]) -> type[DType]:
    """A mask of keys only says which to attend to."""
    return mask(op, given) if name.endswith("key_mask") else attention_mask(op, scores, given)


def differentiable(op: str, dtype: type[DType], what: str = "loss") -> type[DType]:
    return of_kind(op, dtype, Float, what=what, fix="counts and comparisons have no gradient")


def variable(op: str, dtype: type[DType], what: str) -> type[DType]:
    """What a gradient is taken for. Unlike a loss, it may be complex."""
    return dtype if issubclass(dtype, Complex) else differentiable(op, dtype, what)


def class_target(op: str, logits: type[DType], target: type[DType]) -> type[DType]:
    """A target is `Int` labels, or probabilities with the logits' dtype."""
    of_kind(op, logits, Float, what="tensor of logits", fix="the labels come second")
    of_kind(op, target, Int, Float, what="target")
    return same(op, logits, target) if issubclass(target, Float) else logits


def of_scalars(*scalars: type[DType]) -> type[DType]:
    """The dtype of several numbers together, given the one that each would have alone."""
    return next(dtype for dtype in (DType, c64, f32, i64, bool_) if dtype in scalars)
