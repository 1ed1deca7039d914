"""The fields of a tensor. `Tensor` adds the methods, which are built on this."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

from shapegrad._backends import cpu
from shapegrad._backends.backend import Array
from shapegrad._core.spec import TensorSpec
from shapegrad._core.status import DATA, Status
from shapegrad._core.tape import Node, VersionCounter, tick
from shapegrad._rules.derivatives import not_a_tensor

if TYPE_CHECKING:
    from shapegrad._tensor.tensor import AnyTensor


@dataclass(slots=True, weakref_slot=True, eq=False)
class Variable:
    """The identity of a tensor, by which its gradient is stored. Its aliases share it. It holds no
    data, so the tape can refer to an input without keeping that input's memory alive."""

    id: int
    spec: TensorSpec
    is_parameter: bool
    is_traced: bool = False  # its gradient is kept, even if it is the result of an operation


class Value:
    __slots__ = (
        "__weakref__", "_array", "_id", "_is_view", "_node", "_origin", "_spec", "_status",
        "_variable", "_version",
    )  # fmt: skip

    _tensor_class: ClassVar[Any]  # `Tensor`, of which every value is an instance

    _array: Array  # not `_data`, which `numpy.ma` would read past our checks
    _spec: TensorSpec
    _status: Status
    _id: int  # aliases share it, and so have one gradient
    _node: Node | None  # the head of its tape
    _variable: Variable | None  # made when it is first needed
    _version: VersionCounter | None  # set if its memory is a parameter's or a buffer's
    _is_view: bool  # it may share its memory with another tensor
    _origin: Any  # for a message, if its status `has_origin`: see `origins.py`

    if not TYPE_CHECKING:

        def __class_getitem__(cls, arguments: object) -> object:
            """The files of operations know `Tensor` by this class, in their annotations too."""
            if cls is Value:
                return Value._tensor_class[arguments]
            return super().__class_getitem__(arguments)


def fill(x: Value, data: Array, spec: TensorSpec, status: Status) -> None:
    x._array, x._spec, x._status, x._id, x._is_view = data, spec, status, tick(), False
    x._node = x._variable = x._version = None


def _new_tensor(data: Array, spec: TensorSpec, status: Status) -> AnyTensor:
    x: AnyTensor = object.__new__(Value._tensor_class)
    fill(x, data, spec, status)
    return x


new_tensor: Callable[[Array, TensorSpec, Status], AnyTensor] = (
    cpu.native.new_tensor if cpu.IS_NATIVE else _new_tensor
)


def variable_of(x: Value) -> Variable:
    if x._variable is None:
        x._variable = Variable(x._id, x._spec, x._status.is_parameter)
    return x._variable


def alias(x: Value, status: Status, node: Node | None) -> AnyTensor:
    """A tensor with the same data and the same gradient, and with a new status and node."""
    twin = new_tensor(x._array, x._spec, status)
    twin._id, twin._variable, twin._node = x._id, x._variable or variable_of(x), node
    twin._version, twin._is_view = x._version, x._is_view
    return twin


def view(x: Value, status: Status = DATA) -> AnyTensor:
    """A tensor with the same data and a gradient of its own. By default it is a constant."""
    twin = new_tensor(x._array, x._spec, status)
    twin._version, twin._is_view = x._version, True
    return twin


def producer_name(x: Value) -> str | None:
    """The name of the recorded operation whose result this is."""
    pending = [x._node] if x._node and x._status.needs_grad else []
    while pending:
        if (node := pending.pop()).name is None:  # `put_tape` may have merged another tape in
            pending += node.parents
        elif x._id in node.outputs:
            return node.name
    return None


def type_name(x: object) -> str:
    """The name of its type for a message, such as `torch.Tensor` for another library's tensor."""
    name, library = type(x).__name__, type(x).__module__.partition(".")[0]
    is_foreign = name in ("Tensor", "Parameter") and library != "shapegrad"
    return f"{library}.{name}" if is_foreign else name


def checked_tensor(op: str, x: Any) -> AnyTensor:
    if not isinstance(x, Value):
        raise not_a_tensor(op, type_name(x))
    return x  # type: ignore[return-value]
