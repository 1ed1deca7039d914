"""The only tensors that ever change: parameters and buffers."""

from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from shapegrad._backends.backend import ARRAY_DTYPES, ASSIGN, Array
from shapegrad._backends.cpu import aligned_empty
from shapegrad._backends.devices import backend_of
from shapegrad._core import memory
from shapegrad._core.bind import bind
from shapegrad._core.context import is_grad_enabled
from shapegrad._core.forward import has_tangent
from shapegrad._core.gradients import PARAMETERS
from shapegrad._core.host import apply
from shapegrad._core.spec import same_type, spec_of
from shapegrad._core.status import PLAIN, Status
from shapegrad._core.storage import Narrow, Unset, held_array
from shapegrad._core.tape import VersionCounter, mark_written
from shapegrad._core.value import Value, checked_tensor, fill, new_tensor
from shapegrad._rules import dtypes
from shapegrad._rules.cases import is_exploring
from shapegrad._rules.errors import DTypeError, warn
from shapegrad._tensor.tensor import Tensor
from shapegrad._types.annotations import DeviceT, DTypeT, ShapeT
from shapegrad._types.tapes import NoneTape

__all__ = ["Buffer", "Parameter"]


def _warn_of_tape(op: str, x: Value) -> None:
    is_recorded = x._status.is_transient and x._status.needs_grad and is_grad_enabled()
    if (is_recorded or has_tangent(x)) and not is_exploring():
        warn(
            f"{op}: this copies the values of a traced tensor and drops its tape, so no gradient "
            "will reach what it was computed from: compute with the tensor itself; or, if only its "
            "values were meant, detach() it first"
        )


def _restored(cls: Any, values: Any, flag: bool, changed: bool | None, narrow: Array) -> Any:
    """Pickles name this function. `values` is a tensor, or only its shape, dtype and device."""
    if not isinstance(values, Value):
        shape, dtype, device = values
        values = new_tensor(Unset(), spec_of(shape, dtype, backend_of("unpickle", device)), PLAIN)
    x = cls(values, flag)
    if changed:
        x._mark_changed()
    elif changed is not None:
        x._mark_known()
    if narrow is not None:
        np.copyto(own := aligned_empty(narrow.shape, narrow.dtype), narrow)
        x._array = Narrow(own, ARRAY_DTYPES[x.dtype], x._spec.backend)
    return x


class State(Tensor[ShapeT, DTypeT, DeviceT, NoneTape]):
    """A tensor with memory of its own, which can be written."""

    __slots__ = ("_known_at",)
    _version: VersionCounter

    def __init__(self, source: Value, status: Status) -> None:
        _warn_of_tape(type(self).__name__, source)
        data = Unset() if type(source._array) is Unset else bind(memory.SNAPSHOT, source)._array
        fill(self, data, source._spec, status)
        self._version = VersionCounter()
        # The version at which its values last matched a file or a buffer's initial ones, if ever.
        self._known_at: int | None = None

    def _mark_known(self) -> None:
        self._known_at = self._version.written

    def _mark_changed(self) -> None:
        """Records that no file has these values, although this tensor was never written."""
        self._known_at = self._version.written - 1

    def _has_changed(self) -> bool:
        return self._known_at is not None and self._version.written > self._known_at

    def _reduced(self, flag: bool) -> tuple[Any, ...]:
        """The result of `__reduce__`. A copy stays in 16 bits, or without values, if this is."""
        data, changed = self._array, None if self._known_at is None else self._has_changed()
        narrow = data.array if type(data) is Narrow and data.is_16_bit else None
        is_wide = narrow is None and type(data) is not Unset
        values = self.detach() if is_wide else (self.shape, self.dtype, self.device)
        return _restored, (type(self), values, flag, changed, narrow)

    def assign(self, value: Tensor[ShapeT, DTypeT, DeviceT, Any]) -> None:
        """Writes new values in place, so that ties and optimizers still refer to this tensor.

        Args:
            value: A tensor of the same shape, dtype and device. Only its values are copied, so a
                traced one causes a warning.

        >>> w = nn.Parameter(sg.zeros((2,)))
        >>> w.assign(w + 1)
        >>> w.tolist()
        [1.0, 1.0]
        """
        self._check_writable("assign")
        same_type("assign", checked_tensor("assign", value)._spec, self._spec)
        _warn_of_tape("assign", value)
        memory.write(self, value)

    def _take_over(self, value: Value) -> None:
        """`assign`, for a tensor that nothing else holds. It allocates nothing, so it cannot fail.
        If this one is held in 16 bits, `value` must be held in the same dtype, or be wide."""
        own, new = self._array, value._array
        is_wide = not (type(new) is Narrow and new.is_16_bit)
        if type(own) is Unset:
            self._array = new
        elif type(own) is Narrow and own.is_16_bit and is_wide:
            self._array = own.array = new
        else:
            self._spec.backend.run(ASSIGN, held_array(own), held_array(new))
        apply(mark_written([self._version]))

    def _check_writable(self, op: str) -> None:
        """Does nothing here. The stand-ins of `with_parameters` override it to raise."""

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
    """A trainable tensor, which gets a gradient whenever an operation on a tape reads it.

    It has no in-place operators: change it with `assign` or an optimizer.

    Args:
        t: The initial values, a `Float` tensor of any shape. They are copied.
        requires_grad: Whether it is trainable. `False` freezes it.

    >>> w = nn.Parameter(sg.tensor([2.0]))
    >>> (sg.tensor([3.0]).trace() * w).sum().backward()[w].tolist()
    [3.0]
    """

    __slots__ = ()

    def __init__(self, t: Tensor[ShapeT, DTypeT, DeviceT, Any], requires_grad: bool = True) -> None:
        source = checked_tensor("Parameter", t)
        if source._spec.is_complex:
            raise DTypeError(
                f"Parameter: needs a Float tensor, got {source.dtype}: make a parameter of each "
                "part, and join them with sg.complex(real, imag) where they are used"
            )
        dtypes.floating("Parameter", source.dtype)
        super().__init__(source, PLAIN.but(is_parameter=True))
        self.requires_grad = requires_grad
        PARAMETERS[self._id] = self

    @property
    def requires_grad(self) -> bool:
        """Set it to `False` to freeze the parameter. `True` widens one that is held in 16 bits."""
        return self._status.needs_grad

    @requires_grad.setter
    def requires_grad(self, trainable: bool) -> None:
        if trainable:
            memory.widen(self)
        self._status = self._status.but(needs_grad=bool(trainable))

    def __reduce__(self) -> tuple[Any, ...]:
        return self._reduced(self.requires_grad)

    def __del__(self) -> None:
        if hasattr(self, "_version"):
            self._version.is_orphan = True


class Buffer(State[ShapeT, DTypeT, DeviceT]):
    """A tensor that is part of a module's state, and is written with `assign` but not trained.

    Args:
        t: The initial values, a tensor of any shape and dtype. They are copied.
        persistent: Whether it is in `state_dict`, and so is saved and loaded.

    >>> model = nn.Module()
    >>> model.steps = nn.Buffer(sg.tensor(0))
    >>> model.steps.assign(model.steps + 1)
    >>> model.state_dict()["steps"].item()
    1
    """

    __slots__ = ("persistent",)

    def __init__(self, t: Tensor[ShapeT, DTypeT, DeviceT, Any], persistent: bool = True) -> None:
        super().__init__(checked_tensor("Buffer", t), PLAIN)
        self.persistent = persistent
        self._mark_known()

    def __reduce__(self) -> tuple[Any, ...]:
        return self._reduced(self.persistent)
