"""What a shape is written with."""

from typing import Any, Generic, Self, TypeAlias

from typing_extensions import TypeVar

__all__ = [
    "Add", "Div", "Dyn", "Mul", "Rank0", "Rank1", "Rank2", "Rank3", "Rank4", "Rank5", "Rank6", "Sub"
]  # fmt: skip

Dyn: TypeAlias = Any
"""A size that is left to run time. It matches any size; the rank and the other axes stay checked.

>>> def total(x: sg.Tensor[tuple[sg.Dyn]]) -> sg.Tensor[tuple[()]]:
...     return x.sum()
>>> total(sg.ones((3,))).item(), total(sg.ones((5,))).item()
(3.0, 5.0)
"""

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
"""The shape of a scalar, which has no axes: `tuple[()]`.

>>> loss: sg.Tensor[sg.Rank0] = sg.ones((3,)).sum()
>>> loss.shape
()
"""

Rank1: TypeAlias = tuple[A]
"""A shape of one axis: `Rank1[A]` is `tuple[A]`.

>>> from typing import Literal
>>> bias: sg.Tensor[sg.Rank1[Literal[10]]] = sg.zeros((10,))
>>> sg.Rank1[Literal[10]]
tuple[typing.Literal[10]]
"""

Rank2: TypeAlias = tuple[A, B]
"""A shape of two axes: `Rank2[A, B]` is `tuple[A, B]`.

>>> from typing import Literal
>>> rows: sg.Tensor[sg.Rank2[int, Literal[784]]] = sg.zeros((32, 784))
>>> sg.Rank2[int, Literal[784]]
tuple[int, typing.Literal[784]]
"""

Rank3: TypeAlias = tuple[A, B, C]
"""A shape of three axes: `Rank3[A, B, C]` is `tuple[A, B, C]`.

>>> sg.Rank3[int, int, int]  # such as (batch, length, width)
tuple[int, int, int]
"""

Rank4: TypeAlias = tuple[A, B, C, D]
"""A shape of four axes: `Rank4[A, B, C, D]` is `tuple[A, B, C, D]`.

>>> sg.Rank4[int, int, int, int]  # such as (batch, channels, height, width)
tuple[int, int, int, int]
"""

Rank5: TypeAlias = tuple[A, B, C, D, E]
"""A shape of five axes: `Rank5[A, B, C, D, E]` is `tuple[A, B, C, D, E]`.

>>> sg.Rank5[int, int, int, int, int]  # such as (batch, channels, depth, height, width)
tuple[int, int, int, int, int]
"""

Rank6: TypeAlias = tuple[A, B, C, D, E, F]
"""A shape of six axes: `Rank6[A, B, C, D, E, F]` is `tuple[A, B, C, D, E, F]`.

>>> sg.Rank6[int, int, int, int, int, int]
tuple[int, int, int, int, int, int]
"""


class _Computed(int):
    def __reduce__(self) -> tuple[Any, ...]:  # the operands are not kept
        return int, (int(self),)


class Add(_Computed, Generic[A, B]):
    """The size `a + b`: `Add[A, B]` in a type, and `Add(a, b)` as an int of that type.

    The mypy plugin also gives this type to a plain `a + b` in a shape.

    Args:
        a: A size, of the type `A`.
        b: The size that is added, of the type `B`.

    >>> sg.zeros((sg.Add(3, 4),)).shape
    (7,)
    """

    def __new__(cls, a: A, b: B) -> Self:
        return super().__new__(cls, a + b)


class Sub(_Computed, Generic[A, B]):
    """The size `a - b`: `Sub[A, B]` in a type, and `Sub(a, b)` as an int of that type.

    The mypy plugin also gives this type to a plain `a - b` in a shape.

    Args:
        a: A size, of the type `A`.
        b: The size that is subtracted, of the type `B`.

    >>> sg.zeros((sg.Sub(8, 1),)).shape
    (7,)
    """

    def __new__(cls, a: A, b: B) -> Self:
        return super().__new__(cls, a - b)


class Mul(_Computed, Generic[A, B]):
    """The size `a * b`: `Mul[A, B]` in a type, and `Mul(a, b)` as an int of that type.

    The mypy plugin also gives this type to a plain `a * b` in a shape.

    Args:
        a: A size, of the type `A`.
        b: The size that it is multiplied by, of the type `B`.

    >>> sg.zeros((sg.Mul(4, 16),)).shape
    (64,)
    """

    def __new__(cls, a: A, b: B) -> Self:
        return super().__new__(cls, a * b)


class Div(_Computed, Generic[A, B]):
    """The size `a // b`: `Div[A, B]` in a type, and `Div(a, b)` as an int of that type.

    It rounds down. The mypy plugin also gives this type to a plain `a // b` in a shape.

    Args:
        a: A size, of the type `A`.
        b: The size that it is divided by, of the type `B`.

    >>> sg.zeros((sg.Div(7, 2),)).shape
    (3,)
    """

    def __new__(cls, a: A, b: B) -> Self:
        return super().__new__(cls, a // b)
