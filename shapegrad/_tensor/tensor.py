"""`Tensor`."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, Any, Generic, NoReturn, TypeAlias, overload

import numpy as np

from shapegrad._autodiff.custom import without_tape
from shapegrad._autodiff.record import onto_tape
from shapegrad._autodiff.value import NEEDS_GRAD, TAPED, Value
from shapegrad._backends.devices import Device, backend_of, device_of
from shapegrad._backends.observer import refuse_reading
from shapegrad._ops import (
    arithmetic,
    create,
    exchange,
    logic,
    move,
    operands,
    power,
    products,
    select,
    unary,
)
from shapegrad._ops.operands import SCALAR_TYPES, Operand, Scalar
from shapegrad._rules import dtypes, shapes, tapes
from shapegrad._rules.dtypes import bool_
from shapegrad._rules.errors import DTypeError, TapeError
from shapegrad._tensor import (
    elementwise,
    gradients,
    indexing,
    movement,
    products as linear_algebra,
    reductions,
    selection,
)
from shapegrad._tensor.annotations import (
    AnyShape,
    Batch,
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
from shapegrad._tensor.dims import OpenShape
from shapegrad._tensor.tapes import NoneTape, OwnedTape, Tape, tape_of


@checked_by_plugin
class Tensor(Generic[ShapeT, DTypeT, DeviceT, TapeT]):
    """An immutable array whose shape, dtype, device and tape are its type.

    >>> x = sg.tensor([1.0, 2.0])
    >>> grads = (x.trace() * 3).sum().backward()
    >>> grads[x].tolist()
    [3.0, 3.0]
    """

    __slots__ = ("__weakref__", "_value")
    __array_ufunc__ = None  # so that a NumPy scalar on the left leaves the operation to us

    def __init__(self, value: Value, /) -> None:
        if type(value) is not Value:
            raise TypeError("Tensor: make one with sg.tensor(data), sg.zeros(shape) and the like")
        self._value = value

    # What it is

    @property
    def shape(self) -> ShapeT:
        return self._value.shape  # type: ignore[return-value]

    @property
    def dtype(self) -> type[DTypeT]:
        return self._value.dtype  # type: ignore[return-value]

    @property
    def device(self) -> DeviceT:
        return device_of(self._value.backend)  # type: ignore[return-value]

    @property
    def tape(self) -> TapeT:
        return tape_of(self._value)  # type: ignore[no-any-return]

    @property
    def ndim(self) -> int:
        return len(self._value.shape)

    @property
    def size(self) -> int:
        """The number of elements."""
        return int(self._value.data.size)

    @property
    def requires_grad(self) -> bool:
        """Whether a backward pass would give it a gradient."""
        return bool(self._value.flags & NEEDS_GRAD)

    @property
    def op(self) -> str | None:
        """The name of the recorded operation that made it."""
        return self._value.op

    @property
    def is_leaf(self) -> bool:
        return self._value.op is None

    def __len__(self) -> int:
        return self._value.shape[shapes.axis_index("len", self._value.shape, 0)]

    __hash__ = object.__hash__

    def __repr__(self) -> str:
        value, prefix = self._value, f"{type(self).__name__}("
        text = np.array2string(value.backend.to_host(value.data), separator=", ", prefix=prefix)
        return (
            f"{prefix}{text}, shape={value.shape}, dtype={value.dtype}, "
            f"device={value.backend.name}, tape={type(self.tape).__name__})"
        )

    def realize(self, shape: OpenShape) -> Tensor[AnyShape, DTypeT, DeviceT, TapeT]:
        """Checks the sizes now, and has that shape from here on: the way from `Dyn` to a name."""
        shapes.expected("realize", self._value.shape, operands.integers("realize", shape))
        return Tensor(self._value)

    # The tape

    def trace(self, requires_grad: bool = True) -> Tensor[ShapeT, DTypeT, DeviceT, OwnedTape]:
        """This tensor on a tape. All its traces share one gradient, found as `grads[x]`.

        `requires_grad=False` starts a tape for the parameters' sake alone.
        """
        return Tensor(onto_tape("trace", self._value, requires_grad))

    def retaped(self, y: Tensor[Any, Any, Any, P]) -> Tensor[ShapeT, DTypeT, DeviceT, P]:
        """This tensor with the tape type of `y`, for code that is generic in the tape."""
        if unwrap("retaped", y).flags & TAPED:
            return Tensor(onto_tape("retaped", self._value, wants_grad=False))
        tapes.untraced("retaped", bool(self._value.flags & TAPED))
        return Tensor(self._value)

    def detach(self) -> Tensor[ShapeT, DTypeT, DeviceT, NoneTape]:
        """The same values as a constant."""
        return Tensor(self._value.detach())

    def split_tape(self) -> tuple[Tensor[ShapeT, DTypeT, DeviceT, NoneTape], TapeT]:
        """This tensor off its tape, and the tape: the first step of an operation of one's own."""
        return Tensor(without_tape(self._value)), self.tape

    def put_tape(self, tape: P) -> Tensor[ShapeT, DTypeT, DeviceT, P]:
        """This tensor on `tape`, as the output of the operation just added there, if any."""
        if not isinstance(tape, Tape):
            raise TypeError(f"put_tape: expected a tape, got {type(tape).__name__}")
        return Tensor(tape._splice.put_on(self._value))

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
        return gradients.backward(self._value, wrt, into, retain, create_graph)

    # Ways out

    def numpy(self: Tensor[Any, Any, Any, NoneTape]) -> np.ndarray[Any, np.dtype[Any]]:
        """A read-only array, which never changes."""
        value = self._value
        refuse_reading("numpy")
        tapes.untraced("numpy", bool(value.flags & TAPED))
        array = value.backend.to_host(value.snapshot()).view()
        array.flags.writeable = False
        return array

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray[Any, Any]:
        untraced: AnyTensor = self
        if copy is False and self._value.cell is not None:
            raise ValueError(
                "asarray: a parameter or a buffer changes, so its array must be a copy: "
                "drop copy=False, or share its memory with np.from_dlpack()"
            )
        return np.array(untraced.numpy(), dtype, copy=copy)

    def __dlpack__(
        self,
        *,
        stream: Any = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        """Shares the memory. What the other library writes there, this tensor shows."""
        refuse_reading("__dlpack__")
        tapes.untraced("__dlpack__", bool(self._value.flags & TAPED))
        return exchange.to_dlpack(
            self._value, copy, stream=stream, max_version=max_version, dl_device=dl_device
        )

    def __dlpack_device__(self) -> tuple[int, int]:
        return exchange.dlpack_device(self._value)

    def item(self) -> Any:
        """The only element, as a Python number."""
        return self._only("item")

    def tolist(self) -> Any:
        refuse_reading("tolist")
        return self._value.data.tolist()

    def __float__(self) -> float:
        return float(self._only("float"))

    def __int__(self) -> int:
        return int(self._only("int"))

    def __index__(self) -> int:
        if self._value.shape or not issubclass(self._value.dtype, dtypes.Int):
            raise DTypeError(
                f"index: only an Int scalar is an int, got {self._value.dtype} of shape "
                f"{shapes.show(self._value.shape)}: use item() or tolist()"
            )
        return int(self._only("index"))

    def __bool__(self) -> bool:
        return bool(self._only("bool"))

    def __format__(self, spec: str) -> str:
        return format(self._only("format"), spec) if spec else repr(self)

    def _only(self, op: str) -> Any:
        shapes.single(op, self._value.shape)
        refuse_reading(op)
        return self._value.data.item()

    def __reduce__(self) -> tuple[Any, ...]:
        if self._value.flags & (TAPED | NEEDS_GRAD):
            raise TapeError(
                "copy or pickle: the tensor is traced or made from a parameter, and a copy "
                "would pass no gradient back: detach() it first"
            )
        refuse_reading("copy or pickle")
        return _restore, (self._value.backend.to_host(self._value.data), self.device)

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
    def __add__(self, other: AnyTensor | Scalar) -> AnyTensor:
        return Tensor(arithmetic.add(self._value, operand(other)))

    @typed_like(__add__)
    def __sub__(self: AnyTensor, other: AnyTensor | Scalar) -> AnyTensor:
        return Tensor(arithmetic.sub(self._value, operand(other)))

    @typed_like(__add__)
    def __mul__(self: AnyTensor, other: AnyTensor | Scalar) -> AnyTensor:
        return Tensor(arithmetic.mul(self._value, operand(other)))

    @typed_like(__add__)
    def __truediv__(self: AnyTensor, other: AnyTensor | Scalar) -> AnyTensor:
        return Tensor(arithmetic.div(self._value, operand(other)))

    @typed_like(__add__)
    def __pow__(self: AnyTensor, other: AnyTensor | Scalar) -> AnyTensor:
        return Tensor(power.pow(self._value, operand(other)))

    @typed_like(__add__)
    def __floordiv__(self: AnyTensor, other: AnyTensor | Scalar) -> AnyTensor:
        return Tensor(arithmetic.floordiv(self._value, operand(other)))

    @typed_like(__add__)
    def __mod__(self: AnyTensor, other: AnyTensor | Scalar) -> AnyTensor:
        return Tensor(arithmetic.mod(self._value, operand(other)))

    @typed_like(__add__)
    def __and__(self: AnyTensor, other: AnyTensor | Scalar) -> AnyTensor:
        return Tensor(logic.and_(self._value, operand(other)))

    @typed_like(__add__)
    def __or__(self: AnyTensor, other: AnyTensor | Scalar) -> AnyTensor:
        return Tensor(logic.or_(self._value, operand(other)))

    @typed_like(__add__)
    def __xor__(self: AnyTensor, other: AnyTensor | Scalar) -> AnyTensor:
        return Tensor(logic.xor(self._value, operand(other)))

    @typed_like(__add__)
    def __lshift__(self: AnyTensor, other: AnyTensor | Scalar) -> AnyTensor:
        return Tensor(logic.lshift(self._value, operand(other)))

    @typed_like(__add__)
    def __rshift__(self: AnyTensor, other: AnyTensor | Scalar) -> AnyTensor:
        return Tensor(logic.rshift(self._value, operand(other)))

    @typed_like(__add__)
    def maximum(self: AnyTensor, other: AnyTensor | Scalar) -> AnyTensor:
        """The larger of each pair. A tie splits the gradient."""
        return Tensor(select.maximum(self._value, operand(other)))

    @typed_like(__add__)
    def minimum(self: AnyTensor, other: AnyTensor | Scalar) -> AnyTensor:
        """The smaller of each pair. A tie splits the gradient."""
        return Tensor(select.minimum(self._value, operand(other)))

    def __radd__(self, other: Scalar) -> Tensor[ShapeT, DTypeT, DeviceT, TapeT]:
        return Tensor(arithmetic.add(other, self._value))

    def __rsub__(self, other: Scalar) -> Tensor[ShapeT, DTypeT, DeviceT, TapeT]:
        return Tensor(arithmetic.sub(other, self._value))

    def __rmul__(self, other: Scalar) -> Tensor[ShapeT, DTypeT, DeviceT, TapeT]:
        return Tensor(arithmetic.mul(other, self._value))

    def __rtruediv__(self, other: Scalar) -> Tensor[ShapeT, DTypeT, DeviceT, TapeT]:
        return Tensor(arithmetic.div(other, self._value))

    def __rpow__(self, other: Scalar) -> Tensor[ShapeT, DTypeT, DeviceT, TapeT]:
        return Tensor(power.pow(other, self._value))

    def __rfloordiv__(self, other: Scalar) -> Tensor[ShapeT, DTypeT, DeviceT, TapeT]:
        return Tensor(arithmetic.floordiv(other, self._value))

    def __rmod__(self, other: Scalar) -> Tensor[ShapeT, DTypeT, DeviceT, TapeT]:
        return Tensor(arithmetic.mod(other, self._value))

    def __rand__(self, other: Scalar) -> Tensor[ShapeT, DTypeT, DeviceT, TapeT]:
        return Tensor(logic.and_(other, self._value))

    def __ror__(self, other: Scalar) -> Tensor[ShapeT, DTypeT, DeviceT, TapeT]:
        return Tensor(logic.or_(other, self._value))

    def __rxor__(self, other: Scalar) -> Tensor[ShapeT, DTypeT, DeviceT, TapeT]:
        return Tensor(logic.xor(other, self._value))

    def __rlshift__(self, other: Scalar) -> Tensor[ShapeT, DTypeT, DeviceT, TapeT]:
        return Tensor(logic.lshift(other, self._value))

    def __rrshift__(self, other: Scalar) -> Tensor[ShapeT, DTypeT, DeviceT, TapeT]:
        return Tensor(logic.rshift(other, self._value))

    def __invert__(self) -> Tensor[ShapeT, DTypeT, DeviceT, TapeT]:
        return Tensor(logic.invert(self._value))

    def __abs__(self) -> Tensor[ShapeT, DTypeT, DeviceT, TapeT]:
        return Tensor(unary.abs(self._value))

    def __pos__(self) -> Tensor[ShapeT, DTypeT, DeviceT, TapeT]:
        return Tensor(self._value)

    def __neg__(self) -> Tensor[ShapeT, DTypeT, DeviceT, TapeT]:
        return Tensor(arithmetic.neg(self._value))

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
        return Tensor(logic.eq(self._value, operand(other)))

    @typed_like(eq)
    def ne(self: AnyTensor, other: AnyTensor | Scalar) -> AnyTensor:
        """Elementwise `!=`."""
        return Tensor(logic.ne(self._value, operand(other)))

    @typed_like(eq)
    def __lt__(self: AnyTensor, other: AnyTensor | Scalar) -> AnyTensor:
        return Tensor(logic.lt(self._value, operand(other)))

    @typed_like(eq)
    def __le__(self: AnyTensor, other: AnyTensor | Scalar) -> AnyTensor:
        return Tensor(logic.le(self._value, operand(other)))

    @typed_like(eq)
    def __gt__(self: AnyTensor, other: AnyTensor | Scalar) -> AnyTensor:
        return Tensor(logic.gt(self._value, operand(other)))

    @typed_like(eq)
    def __ge__(self: AnyTensor, other: AnyTensor | Scalar) -> AnyTensor:
        return Tensor(logic.ge(self._value, operand(other)))

    def __eq__(self, other: object) -> Tensor[AnyShape, bool_, DeviceT, Any]:  # type: ignore[override]
        return self._equality(logic.eq, other)  # type: ignore[no-any-return]

    def __ne__(self, other: object) -> Tensor[AnyShape, bool_, DeviceT, Any]:  # type: ignore[override]
        return self._equality(logic.ne, other)  # type: ignore[no-any-return]

    def _equality(self, compare: Callable[[Value, Operand], Value], other: Any) -> Any:
        # An array must raise, not compare unequal in silence; None and the like just differ.
        comparable = isinstance(other, (Tensor, np.ndarray, list, tuple, *SCALAR_TYPES))
        return Tensor(compare(self._value, operand(other))) if comparable else NotImplemented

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
        return Tensor(products.matmul(self._value, unwrap("matmul", other)))

    outer = linear_algebra.outer

    @typed_like(__matmul__)
    def matmul(self: AnyTensor, other: AnyTensor) -> AnyTensor:
        """`self @ other`: of vectors, matrices, or batches of matrices that broadcast."""
        return Tensor(products.matmul(self._value, unwrap("matmul", other)))

    # Indexing

    def __getitem__(self, key: indexing.Item) -> Tensor[AnyShape, DTypeT, DeviceT, Any]:
        """NumPy's indexing. Ints, slices, `None` and `...` give a view."""
        return Tensor(indexing.subscript(self._value, key))

    def __iter__(self) -> Iterator[Tensor[AnyShape, DTypeT, DeviceT, TapeT]]:
        return map(self.__getitem__, range(len(self)))

    if not TYPE_CHECKING:

        def __setitem__(self, key: object, value: object) -> NoReturn:
            raise TypeError(
                "x[key] = value: a tensor never changes: make a new one with where(), "
                "masked_fill(), index_add() or concat(), or assign() a parameter"
            )

    @property
    def T(self) -> Tensor[AnyShape, DTypeT, DeviceT, TapeT]:
        """The axes in reverse order."""
        return Tensor(move.reverse_axes(self._value))

    # The functions of `sg` that start with a tensor

    abs = elementwise.abs
    square = elementwise.square
    sqrt = elementwise.sqrt
    rsqrt = elementwise.rsqrt
    reciprocal = elementwise.reciprocal
    exp = elementwise.exp
    exp2 = elementwise.exp2
    expm1 = elementwise.expm1
    log = elementwise.log
    log2 = elementwise.log2
    log1p = elementwise.log1p
    sin = elementwise.sin
    cos = elementwise.cos
    tanh = elementwise.tanh
    erf = elementwise.erf
    sign = elementwise.sign
    floor = elementwise.floor
    ceil = elementwise.ceil
    round = elementwise.round
    trunc = elementwise.trunc
    relu = elementwise.relu
    sigmoid = elementwise.sigmoid
    silu = elementwise.silu
    softplus = elementwise.softplus
    gelu = elementwise.gelu
    leaky_relu = elementwise.leaky_relu
    affine = elementwise.affine
    nan_to_num = elementwise.nan_to_num

    isclose = selection.isclose
    allclose = selection.allclose
    isnan = selection.isnan
    isinf = selection.isinf
    isfinite = selection.isfinite
    where = selection.where
    masked_fill = selection.masked_fill
    clip = selection.clip
    prelu = selection.prelu

    sum = reductions.sum
    prod = reductions.prod
    mean = reductions.mean
    max = reductions.max
    min = reductions.min
    logsumexp = reductions.logsumexp
    var = reductions.var
    std = reductions.std
    norm = reductions.norm
    any = reductions.any
    all = reductions.all
    argmax = reductions.argmax
    argmin = reductions.argmin
    softmax = reductions.softmax
    log_softmax = reductions.log_softmax
    cumsum = reductions.cumsum
    sort = reductions.sort
    topk = reductions.topk

    reshape = movement.reshape
    flatten = movement.flatten
    squeeze = movement.squeeze
    unsqueeze = movement.unsqueeze
    transpose = movement.transpose
    permute = movement.permute
    broadcast_to = movement.broadcast_to
    flip = movement.flip
    roll = movement.roll
    tril = movement.tril
    triu = movement.triu
    repeat = movement.repeat
    tile = movement.tile
    pad = movement.pad
    split = movement.split
    contiguous = movement.contiguous
    copy = movement.copy
    astype = movement.astype
    to = movement.to

    narrow = indexing.narrow
    index_select = indexing.index_select
    gather = indexing.gather
    index_add = indexing.index_add
    scatter_add = indexing.scatter_add
    one_hot = indexing.one_hot
    multinomial = indexing.multinomial


AnyTensor: TypeAlias = Tensor[Any, Any, Any, Any]
"""Any tensor at all, for code that is not typed yet."""


def unwrap(op: str, x: object) -> Value:
    if not isinstance(x, Tensor):
        raise DTypeError(
            f"{op}: expected a tensor, got {operands.type_name(x)}: make one with sg.tensor()"
        )
    return x._value


def optional(op: str, x: object) -> Value | None:
    return None if x is None else unwrap(op, x)


def operand(x: AnyTensor | Scalar) -> Operand:
    return x._value if isinstance(x, Tensor) else x


def _restore(host: np.ndarray[Any, Any], device: Device) -> AnyTensor:
    return Tensor(create.from_host("unpickle", host, None, backend_of("unpickle", device)))
