"""`Tensor`."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, Generic, NoReturn, TypeAlias, overload

import numpy as np

from shapegrad._backends.devices import Device, backend_of, device_of
from shapegrad._core import memory
from shapegrad._core.abstract import is_abstract
from shapegrad._core.batched import Batched, is_batched
from shapegrad._core.bind import bind, use_tensor_class
from shapegrad._core.context import context
from shapegrad._core.numbers import COMPLEX_TYPES, SCALAR_TYPES, ComplexScalar, Scalar
from shapegrad._core.primitive import Primitive
from shapegrad._core.storage import Unset, plain_array
from shapegrad._core.tracing import check_leaves_nothing, onto_tape, without_tape
from shapegrad._core.value import alias, checked_tensor, producer_name
from shapegrad._ops import (
    arguments,
    arithmetic,
    complex_numbers,
    create,
    exchange,
    index,
    logic,
    move,
    products,
    select,
    take,
    unary,
    update,
)
from shapegrad._rules import dtypes, shapes, tapes
from shapegrad._rules.cases import choose, is_exploring
from shapegrad._rules.dtypes import bool_
from shapegrad._rules.errors import NO_ASSIGNMENT, DTypeError, TapeError
from shapegrad._tensor import einops_backend, gradients, numpy_functions
from shapegrad._tensor.methods import Methods
from shapegrad._types.annotations import (
    AnyShape,
    Batch,
    C,
    D,
    DeviceT,
    DTypeT,
    E,
    F,
    K,
    M,
    N,
    P,
    ShapeT,
    Stack,
    TapeT,
    checked_by_plugin,
    typed_like,
)
from shapegrad._types.dims import OpenShape
from shapegrad._types.tapes import NoneTape, OwnedTape, Tape, tape_of

__all__ = ["AnyTensor", "Tensor"]


@checked_by_plugin
class Tensor(Methods, Generic[ShapeT, DTypeT, DeviceT, TapeT]):
    """An immutable array whose type, `Tensor[Shape, DType, Device, Tape]`, says what it holds.

    - `Shape` is a tuple of sizes, such as `tuple[Batch, Literal[784]]`. A size is a literal, a
      `NewType` of `int`, a type variable, arithmetic such as `Mul[A, B]`, or `Dyn`.
    - `DType` is the type of the elements, `f32` by default.
    - `Device` is where they are, `Cpu` by default.
    - `Tape` is `NoneTape` by default. After `trace()` it is `OwnedTape`: operations are then
      recorded, and `backward()` returns their gradients. There is no `.grad` attribute.

    Make a tensor with `sg.tensor`, `sg.zeros`, `sg.randn` and the like. Most functions of `sg` that
    start with a tensor are methods too, so `x.exp()` is `sg.exp(x)`.

    The operators are `+ - * / // % **`, `-x`, `abs(x)` and the matrix product `@`; the comparisons
    `< <= > >= == !=`, which give `bool_` tensors; `& | ^ ~` for `Int` and `Bool`; and `<< >>` for
    `Int`. `x[key]` indexes as NumPy does. Nothing works in place: `x += y` makes a new tensor, and
    `x.at[key].set(y)` takes the place of `x[key] = y`. A tensor hashes by its identity.

    Two operands must have the same device and the same dtype, since there is no type promotion.
    The exceptions are that a `Bool` tensor may multiply a `Float` or `Complex` one, and that a
    `Float` tensor may meet a `Complex` one of the same precision in arithmetic. A real Python
    number takes the dtype of the tensor. An `Int` tensor takes neither a float nor `/`. The result
    is on a tape if either operand is.

    Shapes broadcast as in NumPy: they are aligned at their last axes, and an axis that is missing
    or has size 1 is stretched. One case raises `ShapeError` instead: an operand may not gain axes
    while a size-1 axis of the other is stretched. So `(B, C) + (C,)` and `(N, 1) + (1, N)` work,
    but `(N, 1) - (N,)`, which PyTorch makes into `(N, N)`, does not.

    >>> x: sg.Tensor[tuple[int]] = sg.tensor([1.0, 2.0])
    >>> sg.zeros((3, 2)) + x * 2
    Tensor([[2., 4.],
            [2., 4.],
            [2., 4.]], shape=(3, 2), dtype=f32, device=Cpu, tape=NoneTape)
    >>> grads = (x.trace() ** 2).sum().backward()
    >>> grads[x].tolist()
    [2.0, 4.0]
    """

    __slots__ = ()
    # An array or a NumPy scalar on the left of an operator leaves the operation to us. NumPy reads
    # this only if there is no `__array_ufunc__`, and `np.exp(x)` then goes through `__array__`.
    __array_priority__ = 1000

    def __init__(self, value: NoReturn, /) -> None:
        raise TypeError("Tensor: make one with sg.tensor(data), sg.zeros(shape) and the like")

    # What it is

    @property
    def shape(self) -> ShapeT:
        """The size of each axis, as a tuple whose static type is the tensor's `Shape`."""
        return self._spec.shape  # type: ignore[return-value]

    @property
    def dtype(self) -> type[DTypeT]:
        """The type of the elements, which is a class such as `sg.f32`."""
        return self._spec.dtype  # type: ignore[return-value]

    @property
    def device(self) -> DeviceT:
        """The device that holds the elements, such as `sg.Cpu()`."""
        return device_of(self._spec.backend)  # type: ignore[return-value]

    @property
    def tape(self) -> TapeT:
        """The tensor's history: an `OwnedTape` if it is traced, and otherwise a `NoneTape`."""
        return tape_of(self)  # type: ignore[no-any-return]

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self._spec.shape)

    @property
    def size(self) -> int:
        """The number of elements, as in NumPy. PyTorch calls this `numel()`."""
        return math.prod(self._spec.shape)

    @property
    def requires_grad(self) -> bool:
        """Whether a backward pass that reached this tensor would compute a gradient for it."""
        return self._status.needs_grad

    @property
    def op(self) -> str | None:
        """The name of the recorded operation that made this tensor, or `None` for a leaf."""
        return producer_name(self)

    @property
    def is_leaf(self) -> bool:
        """Whether no recorded operation made this tensor, as for an input or a parameter."""
        return self.op is None

    def __len__(self) -> int:
        return int(shapes.with_length(self._spec.shape)[0])

    __hash__ = object.__hash__

    def __repr__(self) -> str:
        prefix, text = f"{type(self).__name__}(", "..."
        if is_batched(self):
            text = "<one for each example>"
        elif type(self._array) is Unset:
            text = "<not loaded>"
        elif not is_abstract(self):
            text = np.array2string(memory.to_host(self), separator=", ", prefix=prefix)
        return (
            f"{prefix}{text}, shape={self.shape}, dtype={self.dtype}, "
            f"device={self._spec.backend.name}, tape={type(self.tape).__name__})"
        )

    def realize(self, shape: int | OpenShape) -> Tensor[AnyShape, DTypeT, DeviceT, TapeT]:
        """Checks the shape at run time, and tells the type checker that the tensor has it.

        This is how a size that was `Dyn` gets a name. Nothing is copied or reshaped, and any other
        shape raises `ShapeError`.

        Args:
            shape: The sizes that the tensor must have, or an int for a single axis.

        Returns:
            The same values on the same tape, with `shape` as their static shape.

        >>> from typing import NewType
        >>> Batch = NewType("Batch", int)
        >>> sg.zeros((5, 16)).realize((Batch(5), 16)).shape  # typed (Batch, 16)
        (5, 16)
        """
        shapes.expected("realize", self._spec.shape, arguments.sizes("realize", shape))
        return self._same()

    def _same(self) -> AnyTensor:
        """This tensor as a result, which is never a `Parameter` or a `Buffer` itself."""
        return alias(self, self._status, self._node)

    # The tape

    def trace(self, requires_grad: bool = True) -> Tensor[ShapeT, DTypeT, DeviceT, OwnedTape]:
        """Puts this tensor on a tape, so that the operations on it are recorded for `backward`.

        Nothing is copied, and `x` itself stays off the tape. All the traces of `x` share one
        gradient, which is found as `grads[x]`. Any dtype can be traced, but only `Float` and
        `Complex` tensors get gradients. A tensor that is already traced is returned as it is.

        Args:
            requires_grad: Whether this tensor wants a gradient. With `False` the tape serves only
                the parameters that it meets.

        Returns:
            The same values on an `OwnedTape`.

        >>> x = sg.tensor([1.0, 2.0])
        >>> (x.trace() * x.trace()).sum().backward()[x].tolist()
        [2.0, 4.0]
        """
        return onto_tape("trace", self, requires_grad)

    def retaped(self, y: Tensor[Any, Any, Any, P]) -> Tensor[ShapeT, DTypeT, DeviceT, P]:
        """Gives this tensor the tape type of `y`, for code that runs both traced and untraced.

        Use it on a constant, such as positions or a mask, before that meets a parameter, so that
        the parameter gets its gradient. If this tensor is traced and `y` is not, it raises
        `TapeError`.

        Args:
            y: Any tensor. Only whether it is traced matters.

        Returns:
            `self.trace(requires_grad=False)` if `y` is traced, and otherwise the same tensor.

        >>> ids = sg.tensor([5, 9, 2])
        >>> sg.arange(3).retaped(ids).tape, sg.arange(3).retaped(ids.trace()).tape
        (NoneTape(), OwnedTape())
        """
        if checked_tensor("retaped", y)._status.is_taped:
            return onto_tape("retaped", self, wants_grad=False)
        tapes.untraced("retaped", self._status.is_taped)
        return self._same()

    def detach(self) -> Tensor[ShapeT, DTypeT, DeviceT, NoneTape]:
        """Returns the same values as a constant, through which no gradient passes.

        The memory is shared, except that a parameter, a buffer or a view of one is copied. So,
        unlike in PyTorch, the result does not change when an optimizer takes a step.

        Returns:
            A tensor of the same shape on `NoneTape`.

        >>> x = sg.tensor(3.0).trace()
        >>> (x * x.detach()).backward()[x].item()
        3.0
        """
        return memory.detach(self)

    def split_tape(self) -> tuple[Tensor[ShapeT, DTypeT, DeviceT, NoneTape], TapeT]:
        """Separates this tensor from its tape, as the first step of recording an operation by hand.

        `Tape.add_backward_op` and `put_tape` are the other steps. Unlike the result of `detach`,
        the tensor still stands for the same gradient. `sg.custom_op` is simpler for most uses.

        Returns:
            The tensor on `NoneTape`, and the tape that it had.

        >>> y, tape = sg.ones((2,)).trace().exp().split_tape()
        >>> y.tape, tape
        (NoneTape(), OwnedTape(exp))
        """
        return without_tape(self), self.tape

    def put_tape(self, tape: P) -> Tensor[ShapeT, DTypeT, DeviceT, P]:
        """Puts this tensor on `tape`, as the output of the operation just added there, if any.

        It is the last step of recording an operation by hand: see `Tape.add_backward_op`. Putting
        a traced tensor on a `NoneTape` raises `TapeError`.

        Args:
            tape: A tape from `split_tape`, `Tape.merge` or `Tape.add_backward_op`.

        Returns:
            The same values, with the type of that tape.

        >>> y, tape = sg.ones((2,)).trace().exp().split_tape()
        >>> y.put_tape(tape).sum().tape
        OwnedTape(exp, sum)
        """
        if not isinstance(tape, Tape):
            raise TypeError(f"put_tape: expected a tape, got {type(tape).__name__}")
        return tape._builder.put_on(self)

    def backward(
        self: Tensor[tuple[()], F, Any, OwnedTape],
        wrt: AnyTensor
        | gradients.HasParameters
        | Iterable[AnyTensor | gradients.HasParameters]
        | None = None,
        *,
        into: gradients.Gradients | None = None,
        retain: bool = False,
        create_graph: bool = False,
    ) -> gradients.Gradients:
        """Computes the gradients of this traced `Float` scalar, of shape `()`.

        Unlike in PyTorch, they are returned and not stored on the tensors, so there is nothing to
        zero between steps. It raises `TapeError` if the scalar was never traced, depends on nothing
        that needs a gradient, or was computed from a parameter that has been written since.

        Args:
            wrt: A module, a tensor, or a list of them, which may include intermediate results. Only
                their gradients are kept, and the work that does not lead to them is skipped.
            into: Earlier gradients to add these to, for gradient accumulation.
            retain: Whether the tape can be used again. By default each operation frees what it
                saved, and raises if a later pass reaches it.
            create_graph: Whether to record the backward pass, so that `grads.traced(x)` can be
                differentiated again. It implies `retain`.

        Returns:
            The `Gradients` of the traced inputs and the parameters that the scalar depends on, or
            of `wrt`. If `into` is given, it is that object.

        >>> layer, x = nn.Linear(3, 1), sg.ones((4, 3))
        >>> grads = layer(x.trace()).sum().backward()
        >>> grads[layer.bias].tolist(), grads[x].shape
        ([4.0], (4, 3))
        >>> layer(x.trace()).sum().backward(layer, into=grads)[layer.bias].tolist()
        [8.0]
        """
        return gradients.backward(self, wrt, into, retain, create_graph)

    # Ways out

    def numpy(self: Tensor[Any, Any, Any, NoneTape]) -> np.ndarray[Any, np.dtype[Any]]:
        """Returns the values as a read-only NumPy array, which never changes.

        On the CPU it shares the tensor's memory, except that a parameter or a buffer is copied. A
        traced tensor raises `TapeError`, so `detach()` it first.

        Returns:
            An array of the same shape and dtype, in the host's memory.

        >>> sg.tensor([1.0, 2.0]).numpy()
        array([1., 2.], dtype=float32)
        """
        self._check_readable("numpy")
        check_leaves_nothing("numpy", self)
        array: np.ndarray[Any, Any] = memory.to_host(memory.detach(self)).view()
        array.flags.writeable = False
        return array

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray[Any, Any]:
        untraced: AnyTensor = self
        if copy is False and self._version is not None:
            raise ValueError(
                "asarray: a parameter or a buffer changes, so its array must be a copy: "
                "drop copy=False, or share its memory with np.from_dlpack()"
            )
        return np.array(untraced.numpy(), dtype, copy=copy)

    def __array_function__(
        self,
        func: Callable[..., Any],
        types: Collection[type],
        args: tuple[Any, ...],
        kwargs: Mapping[str, Any],
    ) -> Any:
        return numpy_functions.call(func, types, args, kwargs)

    def __dlpack__(
        self,
        *,
        stream: Any = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        """Shares the memory. What the other library writes there, this tensor shows."""
        self._check_readable("__dlpack__")
        check_leaves_nothing("__dlpack__", self)
        return exchange.to_dlpack(
            self, copy, stream=stream, max_version=max_version, dl_device=dl_device
        )

    def __dlpack_device__(self) -> tuple[int, int]:
        return exchange.dlpack_device(self)

    def item(self) -> Any:
        """Returns the only element as a Python number. The tensor may be traced.

        Returns:
            A `float`, `int`, `bool` or `complex`, according to the dtype. A tensor that does not
            have exactly one element raises `ShapeError`.

        >>> sg.tensor([[7]]).item()
        7
        """
        return self._only("item")

    def tolist(self) -> Any:
        """Returns the elements as Python numbers in nested lists. The tensor may be traced.

        Returns:
            A list with one level for each axis, or a number for a tensor of shape `()`.

        >>> sg.arange(4).reshape((2, 2)).tolist()
        [[0, 1], [2, 3]]
        """
        self._check_readable("tolist")
        return memory.to_host(self).tolist()

    def __float__(self) -> float:
        dtypes.converted("float", self._spec.dtype, dtypes.f64)
        return float(self._only("float"))

    def __int__(self) -> int:
        return int(self._only("int"))

    def __complex__(self) -> complex:
        return complex(self._only("complex"))

    def __index__(self) -> int:
        if self._spec.shape or not issubclass(self._spec.dtype, dtypes.Int):
            raise DTypeError(
                f"index: only an Int scalar is an int, got {self._spec.dtype} of shape "
                f"{shapes.show(self._spec.shape)}: use item() or tolist()"
            )
        return int(self._only("index"))

    def __bool__(self) -> bool:
        shapes.single("bool", self._spec.shape)
        return choose([True, False]) if is_exploring() else bool(self._only("bool"))

    def __format__(self, spec: str) -> str:
        return format(self._only("format"), spec) if spec else repr(self)

    def _only(self, op: str) -> Any:
        shapes.single(op, self._spec.shape)
        self._check_readable(op)
        return plain_array(self._array).item()

    def _check_readable(self, op: str) -> None:
        if type(self._array) in (Batched, Unset):
            raise self._array.unreadable(op)
        context.interpreter.check_readable(op, self)

    def __reduce__(self) -> tuple[Any, ...]:
        if self._status.is_taped or self._status.needs_grad:
            raise TapeError(
                "copy or pickle: the tensor is traced or made from a parameter, and a copy "
                "would pass no gradient back: detach() it first"
            )
        self._check_readable("copy or pickle")
        check_leaves_nothing("copy or pickle", self)
        return _restore, (memory.to_host(self), self.device)

    # Arithmetic

    @overload
    def __add__(
        self,
        other: Scalar | Tensor[ShapeT, DTypeT, DeviceT] | Tensor[ShapeT, DTypeT, DeviceT, TapeT],
    ) -> Tensor[ShapeT, DTypeT, DeviceT, TapeT]: ...
    @overload
    def __add__(
        self, other: Tensor[ShapeT, DTypeT, DeviceT, OwnedTape]
    ) -> Tensor[ShapeT, DTypeT, DeviceT, OwnedTape]: ...
    @overload
    def __add__(
        self: Tensor[Any, Any, Any, NoneTape], other: Tensor[ShapeT, DTypeT, DeviceT, P]
    ) -> Tensor[ShapeT, DTypeT, DeviceT, P]: ...
    @overload
    def __add__(
        self, other: Tensor[Any, DTypeT, DeviceT] | Tensor[Any, DTypeT, DeviceT, TapeT]
    ) -> Tensor[AnyShape, DTypeT, DeviceT, TapeT]: ...
    @overload
    def __add__(
        self, other: Tensor[Any, DTypeT, DeviceT, Any]
    ) -> Tensor[AnyShape, DTypeT, DeviceT, Any]: ...
    @overload
    def __add__(self, other: ComplexScalar) -> Tensor[ShapeT, Any, DeviceT, TapeT]: ...
    @overload
    def __add__(
        self: Tensor[Any, F, D, Any], other: Tensor[Any, C, D, Any]
    ) -> Tensor[AnyShape, C, D, Any]: ...
    @overload
    def __add__(
        self: Tensor[Any, C, D, Any], other: Tensor[Any, F, D, Any]
    ) -> Tensor[AnyShape, C, D, Any]: ...
    def __add__(self, other: AnyTensor | Scalar | ComplexScalar) -> AnyTensor:
        return bind(arithmetic.ADD, self, other)

    @typed_like(__add__)
    def __sub__(self: AnyTensor, other: AnyTensor | Scalar | ComplexScalar) -> AnyTensor:
        return bind(arithmetic.SUB, self, other)

    # The overloads of `__add__`, and two more for a `Bool` tensor on either side.
    @overload
    def __mul__(
        self,
        other: Scalar | Tensor[ShapeT, DTypeT, DeviceT] | Tensor[ShapeT, DTypeT, DeviceT, TapeT],
    ) -> Tensor[ShapeT, DTypeT, DeviceT, TapeT]: ...
    @overload
    def __mul__(
        self, other: Tensor[ShapeT, DTypeT, DeviceT, OwnedTape]
    ) -> Tensor[ShapeT, DTypeT, DeviceT, OwnedTape]: ...
    @overload
    def __mul__(
        self: Tensor[Any, Any, Any, NoneTape], other: Tensor[ShapeT, DTypeT, DeviceT, P]
    ) -> Tensor[ShapeT, DTypeT, DeviceT, P]: ...
    @overload
    def __mul__(
        self, other: Tensor[Any, DTypeT, DeviceT] | Tensor[Any, DTypeT, DeviceT, TapeT]
    ) -> Tensor[AnyShape, DTypeT, DeviceT, TapeT]: ...
    @overload
    def __mul__(
        self, other: Tensor[Any, DTypeT, DeviceT, Any]
    ) -> Tensor[AnyShape, DTypeT, DeviceT, Any]: ...
    @overload
    def __mul__(self, other: ComplexScalar) -> Tensor[ShapeT, Any, DeviceT, TapeT]: ...
    @overload
    def __mul__(
        self: Tensor[Any, F, D, Any], other: Tensor[Any, C, D, Any]
    ) -> Tensor[AnyShape, C, D, Any]: ...
    @overload
    def __mul__(
        self: Tensor[Any, C, D, Any], other: Tensor[Any, F, D, Any]
    ) -> Tensor[AnyShape, C, D, Any]: ...
    @overload
    def __mul__(
        self, other: Tensor[Any, bool_, DeviceT, Any]
    ) -> Tensor[AnyShape, DTypeT, DeviceT, Any]: ...
    @overload
    def __mul__(
        self: Tensor[Any, bool_, D, Any], other: Tensor[Any, E, D, Any]
    ) -> Tensor[AnyShape, E, D, Any]: ...
    def __mul__(self, other: AnyTensor | Scalar | ComplexScalar) -> AnyTensor:
        return bind(arithmetic.MUL, self, other)

    @typed_like(__add__)
    def __truediv__(self: AnyTensor, other: AnyTensor | Scalar | ComplexScalar) -> AnyTensor:
        return bind(arithmetic.DIV, self, other)

    @typed_like(__add__)
    def __pow__(self: AnyTensor, other: AnyTensor | Scalar | ComplexScalar) -> AnyTensor:
        return arithmetic.power(self, other)

    @typed_like(__add__)
    def __floordiv__(self: AnyTensor, other: AnyTensor | Scalar) -> AnyTensor:
        return bind(arithmetic.FLOORDIV, self, other)

    @typed_like(__add__)
    def __mod__(self: AnyTensor, other: AnyTensor | Scalar) -> AnyTensor:
        return bind(arithmetic.MOD, self, other)

    @typed_like(__add__)
    def __and__(self: AnyTensor, other: AnyTensor | Scalar) -> AnyTensor:
        return bind(logic.AND, self, other)

    @typed_like(__add__)
    def __or__(self: AnyTensor, other: AnyTensor | Scalar) -> AnyTensor:
        return bind(logic.OR, self, other)

    @typed_like(__add__)
    def __xor__(self: AnyTensor, other: AnyTensor | Scalar) -> AnyTensor:
        return bind(logic.XOR, self, other)

    @typed_like(__add__)
    def __lshift__(self: AnyTensor, other: AnyTensor | Scalar) -> AnyTensor:
        return bind(logic.LSHIFT, self, other)

    @typed_like(__add__)
    def __rshift__(self: AnyTensor, other: AnyTensor | Scalar) -> AnyTensor:
        return bind(logic.RSHIFT, self, other)

    @typed_like(__add__)
    def maximum(self: AnyTensor, other: AnyTensor | Scalar) -> AnyTensor:
        """Takes the larger of each pair of elements. At a tie each gets half of the gradient.

        Args:
            other: A number, or a tensor of the same dtype whose shape broadcasts with this one.

        Returns:
            A tensor of the broadcast shape, which is NaN where either element is.

        >>> sg.tensor([1.0, 5.0]).maximum(3).tolist()
        [3.0, 5.0]
        """
        return bind(select.MAXIMUM, self, other)

    @typed_like(__add__)
    def minimum(self: AnyTensor, other: AnyTensor | Scalar) -> AnyTensor:
        """Takes the smaller of each pair of elements. At a tie each gets half of the gradient.

        Args:
            other: A number, or a tensor of the same dtype whose shape broadcasts with this one.

        Returns:
            A tensor of the broadcast shape, which is NaN where either element is.

        >>> sg.tensor([1.0, 5.0]).minimum(3).tolist()
        [1.0, 3.0]
        """
        return bind(select.MINIMUM, self, other)

    @overload
    def __radd__(self, other: Scalar) -> Tensor[ShapeT, DTypeT, DeviceT, TapeT]: ...
    @overload
    def __radd__(self, other: ComplexScalar) -> Tensor[ShapeT, Any, DeviceT, TapeT]: ...
    def __radd__(self, other: Scalar | ComplexScalar) -> AnyTensor:
        return bind(arithmetic.ADD, other, self)

    @typed_like(__radd__)
    def __rsub__(self: AnyTensor, other: Scalar | ComplexScalar) -> AnyTensor:
        return bind(arithmetic.SUB, other, self)

    @typed_like(__radd__)
    def __rmul__(self: AnyTensor, other: Scalar | ComplexScalar) -> AnyTensor:
        return bind(arithmetic.MUL, other, self)

    @typed_like(__radd__)
    def __rtruediv__(self: AnyTensor, other: Scalar | ComplexScalar) -> AnyTensor:
        return bind(arithmetic.DIV, other, self)

    @typed_like(__radd__)
    def __rpow__(self: AnyTensor, other: Scalar | ComplexScalar) -> AnyTensor:
        return arithmetic.power(other, self)

    def __rfloordiv__(self, other: Scalar) -> Tensor[ShapeT, DTypeT, DeviceT, TapeT]:
        return bind(arithmetic.FLOORDIV, other, self)

    def __rmod__(self, other: Scalar) -> Tensor[ShapeT, DTypeT, DeviceT, TapeT]:
        return bind(arithmetic.MOD, other, self)

    def __rand__(self, other: Scalar) -> Tensor[ShapeT, DTypeT, DeviceT, TapeT]:
        return bind(logic.AND, other, self)

    def __ror__(self, other: Scalar) -> Tensor[ShapeT, DTypeT, DeviceT, TapeT]:
        return bind(logic.OR, other, self)

    def __rxor__(self, other: Scalar) -> Tensor[ShapeT, DTypeT, DeviceT, TapeT]:
        return bind(logic.XOR, other, self)

    def __rlshift__(self, other: Scalar) -> Tensor[ShapeT, DTypeT, DeviceT, TapeT]:
        return bind(logic.LSHIFT, other, self)

    def __rrshift__(self, other: Scalar) -> Tensor[ShapeT, DTypeT, DeviceT, TapeT]:
        return bind(logic.RSHIFT, other, self)

    def __invert__(self) -> Tensor[ShapeT, DTypeT, DeviceT, TapeT]:
        return bind(logic.INVERT, self)

    def __abs__(self) -> Tensor[ShapeT, DTypeT, DeviceT, TapeT]:
        return unary.abs(self)

    def __pos__(self) -> Tensor[ShapeT, DTypeT, DeviceT, TapeT]:
        return self._same()

    def __neg__(self) -> Tensor[ShapeT, DTypeT, DeviceT, TapeT]:
        return bind(arithmetic.NEG, self)

    # Comparisons

    @overload
    def eq(
        self,
        other: Scalar | Tensor[ShapeT, DTypeT, DeviceT] | Tensor[ShapeT, DTypeT, DeviceT, TapeT],
    ) -> Tensor[ShapeT, bool_, DeviceT, TapeT]: ...
    @overload
    def eq(
        self, other: Tensor[Any, DTypeT, DeviceT, Any]
    ) -> Tensor[AnyShape, bool_, DeviceT, Any]: ...
    def eq(self, other: AnyTensor | Scalar) -> AnyTensor:
        """Computes `self == other` for each element. NaN is not equal to anything.

        Args:
            other: A number, or a tensor of the same dtype whose shape broadcasts with this one.

        Returns:
            A `bool_` tensor of the broadcast shape.

        >>> sg.tensor([1, 2, 1]).eq(1).tolist()
        [True, False, True]
        """
        return bind(logic.EQ, self, other)

    @typed_like(eq)
    def ne(self: AnyTensor, other: AnyTensor | Scalar) -> AnyTensor:
        """Computes `self != other` for each element. NaN differs from everything.

        Args:
            other: A number, or a tensor of the same dtype whose shape broadcasts with this one.

        Returns:
            A `bool_` tensor of the broadcast shape.

        >>> sg.tensor([1, 2, 1]).ne(1).tolist()
        [False, True, False]
        """
        return bind(logic.NE, self, other)

    @typed_like(eq)
    def __lt__(self: AnyTensor, other: AnyTensor | Scalar) -> AnyTensor:
        return bind(logic.LT, self, other)

    @typed_like(eq)
    def __le__(self: AnyTensor, other: AnyTensor | Scalar) -> AnyTensor:
        return bind(logic.LE, self, other)

    @typed_like(eq)
    def __gt__(self: AnyTensor, other: AnyTensor | Scalar) -> AnyTensor:
        return bind(logic.GT, self, other)

    @typed_like(eq)
    def __ge__(self: AnyTensor, other: AnyTensor | Scalar) -> AnyTensor:
        return bind(logic.GE, self, other)

    def __eq__(self, other: object) -> Tensor[AnyShape, bool_, DeviceT, Any]:  # type: ignore[override]
        return self._equality(logic.EQ, other)  # type: ignore[no-any-return]

    def __ne__(self, other: object) -> Tensor[AnyShape, bool_, DeviceT, Any]:  # type: ignore[override]
        return self._equality(logic.NE, other)  # type: ignore[no-any-return]

    def _equality(self, comparison: Primitive, other: Any) -> Any:
        # An array must raise, not compare unequal in silence; None and the like just differ.
        comparable = isinstance(
            other, (Tensor, np.ndarray, list, tuple, *SCALAR_TYPES, *COMPLEX_TYPES)
        )
        return bind(comparison, self, other) if comparable else NotImplemented

    # Products

    @overload
    def __matmul__(
        self: Tensor[tuple[*Batch, K], E, D, P], other: Tensor[tuple[K, N], E, D, NoneTape]
    ) -> Tensor[tuple[*Batch, N], E, D, P]: ...
    @overload
    def __matmul__(
        self: Tensor[tuple[*Batch, K], E, D, NoneTape], other: Tensor[tuple[K, N], E, D, P]
    ) -> Tensor[tuple[*Batch, N], E, D, P]: ...
    @overload
    def __matmul__(
        self: Tensor[tuple[*Batch, K], E, D, P], other: Tensor[tuple[K, N], E, D, P]
    ) -> Tensor[tuple[*Batch, N], E, D, P]: ...
    @overload
    def __matmul__(
        self: Tensor[tuple[*Batch, K], E, D, Any], other: Tensor[tuple[K, N], E, D, Any]
    ) -> Tensor[tuple[*Batch, N], E, D, Any]: ...
    @overload
    def __matmul__(
        self: Tensor[tuple[*Batch, K], E, D, Any], other: Tensor[tuple[K], E, D, Any]
    ) -> Tensor[tuple[*Batch], E, D, Any]: ...
    @overload
    def __matmul__(
        self: Tensor[tuple[*Batch, K], E, D, Any], other: Tensor[tuple[*Stack, M, K, N], E, D, Any]
    ) -> Tensor[AnyShape, E, D, Any]: ...
    def __matmul__(self, other: AnyTensor) -> AnyTensor:
        return bind(products.MATMUL, self, other)

    @typed_like(__matmul__)
    def matmul(self: AnyTensor, other: AnyTensor) -> AnyTensor:
        """Computes the matrix product `self @ other`, for `self` of shape `(..., m, k)` or `(k,)`.

        The leading axes are batches of matrices, and broadcast as the operands of `+` do.

        Args:
            other: A tensor of the same dtype, of shape `(..., k, n)` or `(k,)`.

        Returns:
            A tensor of shape `(..., m, n)`. It lacks `m` if `self` is a vector, and `n` if `other`
            is one.

        >>> sg.ones((8, 2, 3)).matmul(sg.ones((3, 5))).shape
        (8, 2, 5)
        """
        return bind(products.MATMUL, self, other)

    # Indexing

    def __getitem__(self, key: index.Item) -> Tensor[AnyShape, DTypeT, DeviceT, Any]:
        """NumPy's indexing. Ints, slices, `None` and `...` give a view."""
        if type(key) is int and -self._spec.length <= key < self._spec.length:
            return bind(take.ROW, self, key)
        return index.subscript(self, key)

    def __iter__(self) -> Iterator[Tensor[AnyShape, DTypeT, DeviceT, TapeT]]:
        return map(self.__getitem__, range(len(self)))

    @property
    def at(self) -> update.At[ShapeT, DTypeT, DeviceT, TapeT]:
        """Updates by index: `x.at[key].set(values)` is a copy of `x` with `values` at `x[key]`.

        There are also `add`, `multiply`, `max` and `min`.

        >>> sg.zeros((2, 2)).at[0].set(1).at[:, 1].add(5).tolist()
        [[1.0, 6.0], [0.0, 5.0]]
        """
        return update.At(self)

    if not TYPE_CHECKING:

        def __setitem__(self, key: object, value: object) -> NoReturn:
            raise TypeError(NO_ASSIGNMENT)

    @property
    def T(self) -> Tensor[AnyShape, DTypeT, DeviceT, TapeT]:
        """A view with all the axes in reverse order, which for a matrix is its transpose."""
        return bind(move.REVERSE_AXES, self)

    @property
    def real(self) -> Tensor[ShapeT, Any, DeviceT, TapeT]:
        """The real part of each element, as `sg.real` gives it."""
        return complex_numbers.real(self)

    @property
    def imag(self) -> Tensor[ShapeT, Any, DeviceT, TapeT]:
        """The imaginary part of each element, as `sg.imag` gives it."""
        return complex_numbers.imag(self)


AnyTensor: TypeAlias = Tensor[Any, Any, Any, Any]
"""The type of a tensor of any shape, dtype, device and tape, for code that is not typed yet.

With the mypy plugin, a bare `Tensor` means the same. Other checkers give that the defaults `f32`,
`Cpu` and `NoneTape`.

>>> def double(x: sg.AnyTensor) -> sg.AnyTensor:
...     return x + x
>>> double(sg.arange(3)).tolist()
[0, 2, 4]
"""


use_tensor_class(Tensor)
einops_backend.register()


def _restore(host: np.ndarray[Any, Any], device: Device) -> AnyTensor:
    return create.from_host("unpickle", host, None, backend_of("unpickle", device))
