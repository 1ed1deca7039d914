"""The type variables and decorators that the signatures are written with."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVarTuple

from typing_extensions import TypeVar

from shapegrad._backends.devices import Cpu, Device
from shapegrad._core.value import Value
from shapegrad._rules.dtypes import Complex, DType, Float, Int, f32, i64
from shapegrad._types.tapes import NoneTape, Tape

# `Tensor` is built on the operations, whose signatures name it in turn. So at run time they know it
# by its base class, and no import goes in a circle.
if TYPE_CHECKING:
    from shapegrad._tensor.tensor import AnyTensor, Tensor
else:
    AnyTensor = Tensor = Value

# A shape that annotations cannot compute. mypy solves no size variable from `tuple[Any, ...]`, and
# pyright takes `Any` for a shape of rank two, so each gets what it handles. mypy takes this
# constant as true, and pyright believes the last import.
MYPY = False
if MYPY:
    from typing import Any as AnyShape, Any as OpenShape
else:
    from shapegrad._types.dims import ExpectedShape as AnyShape, OpenShape

__all__ = ["AnyShape", "AnyTensor", "OpenShape", "Tensor"]

# For classes and constructors, where a parameter that is left out takes its default.
ShapeT = TypeVar("ShapeT", bound=tuple[Any, ...], default=tuple[Any, ...])
DTypeT = TypeVar("DTypeT", bound=DType, default=f32)
DeviceT = TypeVar("DeviceT", bound=Device, default=Cpu)
TapeT = TypeVar("TapeT", bound=Tape, default=NoneTape)
IntT = TypeVar("IntT", bound=Int, default=i64)
OfData = TypeVar("OfData", bound=DType, default=Any)  # if left out, the data decides

# For functions: shape, element, float and complex element, device, tape, and then sizes.
S = TypeVar("S", bound=tuple[Any, ...])
E = TypeVar("E", bound=DType)
F = TypeVar("F", bound=Float)
C = TypeVar("C", bound=Complex)
D = TypeVar("D", bound=Device)
P = TypeVar("P", bound=Tape)
K = TypeVar("K", bound=int, default=Any)
M = TypeVar("M", bound=int, default=Any)
N = TypeVar("N", bound=int, default=Any)
Batch = TypeVarTuple("Batch")
Stack = TypeVarTuple("Stack")

_Same = TypeVar("_Same")


def typed_like(template: _Same) -> Callable[[Callable[..., object]], _Same]:
    """Gives a function the overloads of another, so that they are written once.

    A method must annotate `self`: if not, mypy's cache binds the overloads without solving for it.
    """

    def unchanged(function: Any) -> Any:
        return function

    return unchanged


def checked_by_plugin(cls: _Same) -> _Same:
    """Marks a class whose signatures the plugin amends, since it has its own rules for them."""
    return cls
