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
    """The base of every dtype.

    A dtype is a class, so that one name serves both as an argument, `dtype=sg.f64`, and in a type,
    `Tensor[Shape, sg.f64]`. Annotate an argument that takes one as `type[sg.DType]`. Operations do
    not promote dtypes: convert with `astype`.

    >>> issubclass(sg.ones((2,)).dtype, sg.DType)
    True
    """


class Float(DType):
    """The base of `f32` and `f64`. Only these and the `Complex` dtypes have gradients.

    `f16` and `bf16` are not among them, since they are only for storage.

    >>> [issubclass(dtype, sg.Float) for dtype in (sg.f32, sg.f64, sg.f16)]
    [True, True, False]
    """


class Complex(DType):
    """The base of the complex dtypes, `c64` and `c128`.

    >>> issubclass(sg.tensor([1j]).dtype, sg.Complex)
    True
    """


class Int(DType):
    """The base of the integer dtypes, `i64`, `i32` and `u8`.

    Their arithmetic wraps round on overflow, and they have no gradient.

    >>> issubclass(sg.arange(3).dtype, sg.Int)
    True
    """


class Bool(DType):
    """The base of `bool_`, as `Float` is that of `f32`. To make a tensor, pass `bool_` itself.

    >>> issubclass((sg.arange(3) > 0).dtype, sg.Bool)
    True
    """


class Storage(DType):
    """The dtypes that hold numbers, to be moved and converted, but not computed with."""


class f32(Float):
    """The dtype of 32-bit floating-point numbers. It is the default, and that of Python floats.

    >>> sg.tensor([0.5]).dtype is sg.f32
    True
    """


class f64(Float):
    """The dtype of 64-bit floating-point numbers.

    >>> sg.tensor(0.1, dtype=sg.f64).item(), sg.tensor(0.1).item()
    (0.1, 0.10000000149011612)
    """


class c64(Complex):
    """The dtype of complex numbers with two `f32` parts, and that of Python's complex numbers.

    >>> sg.tensor([3 + 4j], dtype=sg.c64).real.dtype
    f32
    """


class c128(Complex):
    """The dtype of complex numbers with two `f64` parts.

    >>> sg.tensor([3 + 4j], dtype=sg.c128).real.dtype
    f64
    """


class i64(Int):
    """The dtype of 64-bit signed integers. Python ints, and sums of integers, have it.

    >>> sg.tensor([1, 2]).dtype is sg.i64
    True
    """


class i32(Int):
    """The dtype of 32-bit signed integers.

    >>> (sg.tensor(2**31 - 1, dtype=sg.i32) + 1).item()
    -2147483648
    """


class u8(Int):
    """The dtype of 8-bit unsigned integers, from 0 to 255, such as the pixels of an image.

    >>> (sg.tensor([0, 255], dtype=sg.u8).astype(sg.f32) / 255).tolist()
    [0.0, 1.0]
    """


class bool_(Bool):
    """The dtype of `True` and `False`, which comparisons give and masks have.

    Its `sum` counts in `i64`, and its `mean` is `f32`. It may multiply a `Float` or `Complex`
    tensor as zeros and ones.

    >>> mask = sg.arange(4) > 0
    >>> mask.dtype is sg.bool_, mask.sum().item(), mask.mean().item()
    (True, 3, 0.75)
    """


class f16(Storage):
    """The dtype of IEEE 16-bit floating-point numbers, which is only for storage.

    Such a tensor can be converted, moved and indexed. Arithmetic needs `astype(f32)` first.

    >>> sg.tensor([0.1, 1e5]).astype(sg.f16).astype(sg.f32).tolist()
    [0.0999755859375, inf]
    """


class bf16(Storage):
    """The dtype of 16-bit floating-point numbers with the range of `f32`, only for storage.

    Such a tensor can be converted, moved and indexed. Arithmetic needs `astype(f32)` first. For
    products that round their operands to it, see `matmul_precision`.

    >>> sg.tensor([0.1, 1e5]).astype(sg.bf16).astype(sg.f32).tolist()
    [0.10009765625, 99840.0]
    """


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
