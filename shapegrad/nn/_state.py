"""The only tensors that ever change: parameters and buffers."""

from typing import TYPE_CHECKING, Any, NoReturn

from shapegrad._autodiff.record import write
from shapegrad._autodiff.tape import Cell
from shapegrad._autodiff.value import NEEDS_GRAD, PARAMETER, Value
from shapegrad._backends.backend import COPY
from shapegrad._ops.operands import check_alike
from shapegrad._rules import dtypes, shapes
from shapegrad._tensor.annotations import DeviceT, DTypeT, ShapeT
from shapegrad._tensor.tapes import NoneTape
from shapegrad._tensor.tensor import Tensor, unwrap


class State(Tensor[ShapeT, DTypeT, DeviceT, NoneTape]):
    """A tensor with memory of its own, which can be written."""

    __slots__ = ("_cell",)

    def __init__(self, source: Value, flags: int) -> None:
        super().__init__(Value(source.backend.run(COPY, source.data), source.backend, flags))
        self._cell = self._value.cell = Cell()

    def assign(self, value: Tensor[ShapeT, DTypeT, DeviceT, Any]) -> None:
        """Writes `value` in place. The identity of this tensor, and so its ties, are kept."""
        own, new = self._value, unwrap("assign", value)
        check_alike("assign", own, new)
        shapes.expected("assign", new.shape, own.shape)
        write(own, new)

    def _refuse_in_place(self, other: object) -> NoReturn:
        """Python would bind the name to a new tensor, and leave the parameter as it was."""
        raise TypeError(
            f"a {type(self).__name__} has no in-place operators: "
            "write p.assign(p - change) to update it, or y = p - x for a new tensor"
        )

    if not TYPE_CHECKING:
        __iadd__ = __isub__ = __imul__ = __itruediv__ = __ipow__ = __imatmul__ = _refuse_in_place
        __imod__ = __ifloordiv__ = __ilshift__ = __irshift__ = _refuse_in_place
        __iand__ = __ior__ = __ixor__ = _refuse_in_place


class Parameter(State[ShapeT, DTypeT, DeviceT]):
    """A copy of `t` that gets a gradient whenever a taped operation reads it.

    >>> w = nn.Parameter(sg.tensor([2.0]))
    >>> (sg.tensor([3.0]).trace() * w).sum().backward()[w].tolist()
    [3.0]
    """

    __slots__ = ()

    def __init__(self, t: Tensor[ShapeT, DTypeT, DeviceT, Any], requires_grad: bool = True) -> None:
        source = unwrap("Parameter", t)
        dtypes.floating("Parameter", source.dtype)
        super().__init__(source, PARAMETER)
        self.requires_grad = requires_grad

    @property
    def requires_grad(self) -> bool:
        """Set it to `False` to freeze the parameter."""
        return bool(self._value.flags & NEEDS_GRAD)

    @requires_grad.setter
    def requires_grad(self, trainable: bool) -> None:
        self._value.flags = PARAMETER | (NEEDS_GRAD if trainable else 0)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.detach(), self.requires_grad)

    def __del__(self) -> None:
        if hasattr(self, "_cell"):
            self._cell.is_orphan = True


class Buffer(State[ShapeT, DTypeT, DeviceT]):
    """A copy of `t` that is state, but not trained. `persistent` puts it in `state_dict`."""

    __slots__ = ("persistent",)

    def __init__(self, t: Tensor[ShapeT, DTypeT, DeviceT, Any], persistent: bool = True) -> None:
        super().__init__(unwrap("Buffer", t), flags=0)
        self.persistent = persistent

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.detach(), self.persistent)
