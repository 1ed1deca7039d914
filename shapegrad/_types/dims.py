"""What a shape is written with."""

from typing import Any, Generic, Self, TypeAlias

from typing_extensions import TypeVar

__all__ = [
    "Add", "Div", "Dyn", "Mul", "Rank0", "Rank1", "Rank2", "Rank3", "Rank4", "Rank5", "Rank6", "Sub"
]  # fmt: skip

Dyn: TypeAlias = Any
"""A size left to run time. It matches any size; the rank and the other axes stay checked."""

OpenShape: TypeAlias = tuple[Any, ...]  # `tuple[int, ...]` would refuse a `tuple[*Batch, C]`
# In a result alone, this is whatever shape is expected there, or else an open one.
ExpectedShape = TypeVar("ExpectedShape", bound=OpenShape, default=OpenShape)

A = TypeVar("A", bound=int)
B = TypeVar("B", bound=int)
C = TypeVar("C", bound=int)
D = TypeVar("D", bound=int)
E = TypeVar("E", bound=int)
F = TypeVar("F", bound=int)

Rank0: TypeAlias = tuple[()]
Rank1: TypeAlias = tuple[A]
Rank2: TypeAlias = tuple[A, B]
Rank3: TypeAlias = tuple[A, B, C]
Rank4: TypeAlias = tuple[A, B, C, D]
Rank5: TypeAlias = tuple[A, B, C, D, E]
Rank6: TypeAlias = tuple[A, B, C, D, E, F]


class _Computed(int):
    def __reduce__(self) -> tuple[Any, ...]:  # the operands are not kept
        return int, (int(self),)


class Add(_Computed, Generic[A, B]):
    """The size `a + b`: `Add[A, B]` in a type, and `Add(a, b)` as an int of that type."""

    def __new__(cls, a: A, b: B) -> Self:
        return super().__new__(cls, a + b)


class Sub(_Computed, Generic[A, B]):
    """The size `a - b`."""

    def __new__(cls, a: A, b: B) -> Self:
        return super().__new__(cls, a - b)


class Mul(_Computed, Generic[A, B]):
    """The size `a * b`."""

    def __new__(cls, a: A, b: B) -> Self:
        return super().__new__(cls, a * b)


class Div(_Computed, Generic[A, B]):
    """The size `a // b`."""

    def __new__(cls, a: A, b: B) -> Self:
        return super().__new__(cls, a // b)
