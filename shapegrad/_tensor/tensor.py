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
    """An immutable array whose shape, dtype, device and tape are its type.

    >>> x = sg.tensor([1.0, 2.0])
    >>> grads = (x.trace() * 3).sum().backward()
    >>> grads[x].tolist()
    [3.0, 3.0]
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
        return self._spec.shape  # type: ignore[return-value]

    @property
    def dtype(self) -> type[DTypeT]:
        return self._spec.dtype  # type: ignore[return-value]

    @property
    def device(self) -> DeviceT:
        return device_of(self._spec.backend)  # type: ignore[return-value]

    @property
    def tape(self) -> TapeT:
        return tape_of(self)  # type: ignore[no-any-return]

    @property
    def ndim(self) -> int:
        return len(self._spec.shape)

    @property
    def size(self) -> int:
        """The number of elements."""
        return math.prod(self._spec.shape)

    @property
    def requires_grad(self) -> bool:
        """Whether a backward pass would give it a gradient."""
        return self._status.needs_grad

    @property
    def op(self) -> str | None:
        """The name of the recorded operation that made it."""
        return producer_name(self)

    @property
    def is_leaf(self) -> bool:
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
        """Checks the sizes now, and has that shape from here on: the way from `Dyn` to a name."""
        shapes.expected("realize", self._spec.shape, arguments.sizes("realize", shape))
        return self._same()

    def _same(self) -> AnyTensor:
        """This tensor as a result, which is never a `Parameter` or a `Buffer` itself."""
        return alias(self, self._status, self._node)

    # The tape

    def trace(self, requires_grad: bool = True) -> Tensor[ShapeT, DTypeT, DeviceT, OwnedTape]:
        """This tensor on a tape. All its traces share one gradient, found as `grads[x]`.

        `requires_grad=False` starts a tape for the parameters' sake alone.
        """
        return onto_tape("trace", self, requires_grad)

    def retaped(self, y: Tensor[Any, Any, Any, P]) -> Tensor[ShapeT, DTypeT, DeviceT, P]:
        """This tensor with the tape type of `y`, for code that is generic in the tape."""
        if checked_tensor("retaped", y)._status.is_taped:
            return onto_tape("retaped", self, wants_grad=False)
        tapes.untraced("retaped", self._status.is_taped)
        return self._same()

    def detach(self) -> Tensor[ShapeT, DTypeT, DeviceT, NoneTape]:
        """The same values as a constant."""
        return memory.detach(self)

    def split_tape(self) -> tuple[Tensor[ShapeT, DTypeT, DeviceT, NoneTape], TapeT]:
        """This tensor off its tape, and the tape: the first step of an operation of one's own."""
        return without_tape(self), self.tape

    def put_tape(self, tape: P) -> Tensor[ShapeT, DTypeT, DeviceT, P]:
        """This tensor on `tape`, as the output of the operation just added there, if any."""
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
        """The gradients of this scalar, for the traced inputs and parameters that it reaches.

        `wrt` keeps just these modules and tensors, and prunes all other work. `into` adds to an
        earlier result. `retain` leaves the tape usable again. `create_graph` puts the gradients
        themselves on the tape, for `grads.traced(x)`.
        """
        return gradients.backward(self, wrt, into, retain, create_graph)

    # Ways out

    def numpy(self: Tensor[Any, Any, Any, NoneTape]) -> np.ndarray[Any, np.dtype[Any]]:
        """A read-only array, which never changes."""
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
        """The only element, as a Python number."""
        return self._only("item")

    def tolist(self) -> Any:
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
        """The larger of each pair. A tie splits the gradient."""
        return bind(select.MAXIMUM, self, other)

    @typed_like(__add__)
    def minimum(self: AnyTensor, other: AnyTensor | Scalar) -> AnyTensor:
        """The smaller of each pair. A tie splits the gradient."""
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
        """Elementwise `==`."""
        return bind(logic.EQ, self, other)

    @typed_like(eq)
    def ne(self: AnyTensor, other: AnyTensor | Scalar) -> AnyTensor:
        """Elementwise `!=`."""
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
        """`self @ other`: of vectors, matrices, or batches of matrices that broadcast."""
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
        """`x.at[key].set(values)` is a new tensor, with the values in place of `x[key]`. There are
        also `add`, `multiply`, `max` and `min`.

        >>> sg.zeros((2, 2)).at[0].set(1).at[:, 1].add(5).tolist()
        [[1.0, 6.0], [0.0, 5.0]]
        """
        return update.At(self)

    if not TYPE_CHECKING:

        def __setitem__(self, key: object, value: object) -> NoReturn:
            raise TypeError(NO_ASSIGNMENT)

    @property
    def T(self) -> Tensor[AnyShape, DTypeT, DeviceT, TapeT]:
        """The axes in reverse order."""
        return bind(move.REVERSE_AXES, self)

    @property
    def real(self) -> Tensor[ShapeT, Any, DeviceT, TapeT]:
        """The real parts: see `sg.real`."""
        return complex_numbers.real(self)

    @property
    def imag(self) -> Tensor[ShapeT, Any, DeviceT, TapeT]:
        """The imaginary parts: see `sg.imag`."""
        return complex_numbers.imag(self)


AnyTensor: TypeAlias = Tensor[Any, Any, Any, Any]
"""Any tensor at all, for code that is not typed yet."""


use_tensor_class(Tensor)
einops_backend.register()


def _restore(host: np.ndarray[Any, Any], device: Device) -> AnyTensor:
    return create.from_host("unpickle", host, None, backend_of("unpickle", device))
