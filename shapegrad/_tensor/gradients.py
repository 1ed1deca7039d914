"""The result of a backward pass."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any, Protocol, TypeAlias

from shapegrad._core import backward as _backward, gradients as _core
from shapegrad._core.batched import Level, levels_of, sum_examples
from shapegrad._core.context import changed, context
from shapegrad._core.gradients import PARAMETERS, GradientStore, Stats
from shapegrad._core.memory import detach_tape, is_plain
from shapegrad._core.numbers import SCALAR_TYPES, Scalar
from shapegrad._core.spec import same_type
from shapegrad._core.status import HIGHER_ORDER, UNRECORDED
from shapegrad._core.tape import Node
from shapegrad._core.value import Variable, checked_tensor, producer_name, type_name, variable_of
from shapegrad._ops import arguments
from shapegrad._ops.create import arange, filled_like
from shapegrad._ops.rows import RowGradient
from shapegrad._rules import dtypes, shapes, tapes
from shapegrad._rules.dtypes import Float, i64
from shapegrad._rules.errors import DTypeError, ShapeError, TapeError
from shapegrad._rules.trees import Branches
from shapegrad._tensor import clipping
from shapegrad._types.annotations import AnyTensor, Batch, D, E, S, Tensor
from shapegrad._types.dims import Dyn
from shapegrad._types.tapes import NoneTape, OwnedTape

if TYPE_CHECKING:
    from shapegrad.nn._module import AnyParameter

__all__ = ["Gradients"]

Gradient: TypeAlias = AnyTensor | RowGradient
Factor: TypeAlias = "Scalar | Tensor[tuple[()], Any, Any, Any]"


class HasParameters(Protocol):
    def parameters(self) -> Iterable[AnyTensor]: ...


class Gradients:
    """The result of a backward pass: the gradient of each tensor that it reached, as `grads[x]`.

    `grads[x]` has the shape, dtype and device of `x`. If there is none, it raises a `KeyError` that
    gives the likely cause. `x in grads`, `len(grads)` and `grads[x] = g` work as for a dict, but
    only the parameters can be listed, with `items`. `Gradients()` is empty, to accumulate into.

    What `grads[x]` returned never changes: clipping and `into=` make new values. `a + b`,
    `grads * number` and `grads / number` give new gradients, and leave their operands as they were.
    In a sum, a gradient that one side lacks counts as zero.

    >>> w, grads = nn.Parameter(sg.tensor([1.0, 2.0])), sg.Gradients()
    >>> for n in (1, 2):
    ...     grads += (w**n).sum().trace().backward()
    >>> (grads / 2)[w].tolist()
    [1.5, 2.5]
    """

    __slots__ = ("_running", "_store")
    __array_ufunc__ = None  # so that a NumPy number leaves `number * grads` to this class

    def __init__(self) -> None:
        self._store = GradientStore()
        self._running: Node | None = None  # the user's closure that was handed this object

    @classmethod
    def _of(cls, store: GradientStore, running: Node | None = None) -> Gradients:
        grads = cls.__new__(cls)
        grads._store, grads._running = store, running
        return grads

    @property
    def stats(self) -> Stats:
        """The latest backward pass's `allocations`, `peak_bytes`, `ops_run` and `ops_skipped`."""
        return self._store.stats

    def __getitem__(self, x: Tensor[S, E, D, Any]) -> Tensor[S, E, D, NoneTape]:
        grad = self.get(x)
        if grad is None:
            raise self._absent(x)
        return grad

    def get(self, x: Tensor[S, E, D, Any]) -> Tensor[S, E, D, NoneTape] | None:
        """Looks up a gradient as `grads[x]` does, but does not raise if there is none.

        Args:
            x: A parameter, a traced input, or a tensor that was named in `wrt`.

        Returns:
            The gradient, with the shape of `x`, or `None` if the backward pass did not reach `x`.

        >>> x, unused = sg.tensor(3.0), sg.tensor(1.0)
        >>> grads = (x.trace() ** 2).backward()
        >>> grads.get(x).item(), grads.get(unused)
        (6.0, None)
        """
        gradient = self._read(checked_tensor("grads", x)._id)
        return None if gradient is None else dense(gradient)

    def rows(
        self, x: Tensor[tuple[Any, *Batch], E, D, Any]
    ) -> tuple[Tensor[tuple[Dyn], i64, D, NoneTape], Tensor[tuple[Dyn, *Batch], E, D, NoneTape]]:
        """Returns the rows of `x` that the gradient reached, without making the dense gradient.

        Args:
            x: A parameter or a traced input, of shape `(length, ...)`.

        Returns:
            The ascending `i64` indices `(n,)`, each once, and the gradient of those rows,
            `(n, ...)`. Unless `x` was read only by index along its first axis, these are all its
            rows.

        >>> table = nn.Parameter(sg.zeros((1000, 2)))
        >>> grads = table[sg.tensor([7, 3, 7]).trace()].sum().backward()
        >>> [x.tolist() for x in grads.rows(table)]
        [[3, 7], [[1.0, 1.0], [2.0, 2.0]]]
        """
        if not checked_tensor("rows", x).ndim:
            raise ShapeError("rows: a tensor with no axes has no rows: use grads[x]")
        context.interpreter.refuse_capture(
            "rows", "their number depends on values. Return the gradients, and call it outside"
        )
        gradient = self._read(x._id)
        if gradient is None:
            raise self._absent(x)
        if isinstance(gradient, RowGradient):
            return gradient.reached()
        return arange(gradient.shape[0], device=gradient.device), gradient

    def items(self) -> list[tuple[AnyParameter, AnyTensor]]:
        """Lists the parameters that have a gradient. Traced inputs are left out.

        Returns:
            The pairs `(parameter, grads[parameter])`, the oldest parameter first.

        >>> w = nn.Parameter(sg.tensor([1.0, 2.0]))
        >>> for parameter, grad in (w * w).sum().trace().backward().items():
        ...     parameter.assign(parameter - 0.25 * grad)
        >>> w.tolist()
        [0.5, 1.0]
        """
        found = (PARAMETERS.get(id) for id in sorted(self._store.slots))
        return [(x, self[x]) for x in found if x is not None and x in self]

    def traced(self, x: Tensor[S, E, D, Any]) -> Tensor[S, E, D, OwnedTape]:
        """Returns the gradient of `x` on its tape, so that it can be differentiated again.

        Use it in a gradient penalty, since `grads[x]` is a constant. It raises `TapeError` unless
        `backward` was called with `create_graph=True`.

        Args:
            x: A parameter, a traced input, or a tensor that was named in `wrt`.

        Returns:
            A traced tensor with the shape of `x`.

        >>> x = sg.tensor(3.0)
        >>> slope = (x.trace() ** 3).backward(create_graph=True).traced(x)
        >>> slope.item(), slope.backward()[x].item()
        (27.0, 18.0)
        """
        value = self._store.held(checked_tensor("grads", x)._id)
        if value is None:
            raise self._absent(x)
        if isinstance(value, RowGradient) or value._node is None:
            raise TapeError(
                "traced: the gradient is a constant: pass create_graph=True to backward, and "
                "read it before clipping or into="
            )
        return value

    def __setitem__(self, x: Tensor[S, E, D, Any], grad: Tensor[S, E, D, NoneTape]) -> None:
        op = "grads[x] = g"
        variable, value = variable_of(checked_tensor(op, x)), checked_tensor(op, grad)
        dtypes.inexact(op, variable.spec.dtype)
        if self._running is None:
            tapes.untraced(op, value._status.is_taped)
        self._store.put(variable, self._term(op, variable, value))

    def __contains__(self, x: AnyTensor) -> bool:
        return self._store.held(checked_tensor("grads", x)._id) is not None

    def __len__(self) -> int:
        return len(self._store.slots)

    def __repr__(self) -> str:
        return f"Gradients({len(self)} tensors, {self.stats})"

    __iter__ = None  # it keeps no tensors alive, so it cannot list its keys: see `items`

    def __add__(self, other: Gradients) -> Gradients:
        """The sum. A gradient that one side lacks counts as zero."""
        if not isinstance(other, Gradients):
            raise TypeError(
                f"grads + other: expected Gradients, got {type_name(other)}: "
                "to change one gradient, write grads[x] = grads[x] + other"
            )
        total = self._read_all()
        for variable, gradient in other._read_all().items():
            total[variable] = _sum(total[variable], gradient) if variable in total else gradient
        return other._holding(total)

    def __radd__(self, other: int) -> Gradients:
        """For `sum`, which starts from 0."""
        start: Any = Gradients() if type(other) is int and other == 0 else other
        return self.__add__(start)

    def __mul__(self, factor: Factor) -> Gradients:
        """Each gradient times a number, or a tensor with no axes."""
        return self._scaled("grads * number", operator.mul, factor)

    def __rmul__(self, factor: Scalar) -> Gradients:
        return self * factor

    def __truediv__(self, divisor: Factor) -> Gradients:
        """Each gradient over a number, or a tensor with no axes."""
        if isinstance(divisor, SCALAR_TYPES) and divisor == 0:
            raise ZeroDivisionError("grads / number: the number is 0: skip a batch that is empty")
        return self._scaled("grads / number", operator.truediv, divisor)

    def try_alloc_for(self, x: Tensor[S, E, D, Any]) -> Slot | None:
        """Gives a closure of `Tape.add_backward_op` the place for the gradient of one input.

        The closure computes that gradient only if it gets a slot, so no work is spent on a constant
        or a frozen parameter. Outside such a closure it raises `TapeError`.

        Args:
            x: An input of the operation.

        Returns:
            A slot whose `add(grad)` takes a tensor with the shape, dtype and device of `x`, or
            `None` if `x` needs no gradient.

        >>> x, tape = sg.tensor(1.5).trace().split_tape()
        >>> y = x.detach().round()
        >>> def straight_through(grads):
        ...     if slot := grads.try_alloc_for(x):
        ...         slot.add(grads[y])
        >>> y.put_tape(tape.add_backward_op("round", straight_through)).backward()[x].item()
        1.0
        """
        value = checked_tensor("try_alloc_for", x)
        if self._running is None:
            raise TapeError("try_alloc_for: only a closure may call this: use grads[x] = g")
        if value._id not in self._running.inputs:
            if not value._status.needs_grad:
                return None
            if (op := producer_name(value)) is not None:
                raise TapeError(
                    f"try_alloc_for: the gradient would stop at this result of {op}, whose "
                    "tape is not the operation's: merge() the tape of every input first"
                )
            if value._version is not None:
                self._running.check_unwritten(value._version)
        slot = self._store.try_alloc_for(variable_of(value))
        return None if slot is None else Slot(self, slot, variable_of(value), levels_of([value]))

    def norm(self) -> Tensor[tuple[()], Any, Any, NoneTape]:
        """Computes the Euclidean norm of all the parameters' gradients, taken as one vector.

        The gradients of traced inputs do not count. The squares are summed in `f64`.

        Returns:
            A tensor of shape `()`, which is 0 if no parameter has a gradient.

        >>> w = nn.Parameter(sg.tensor([1.5, 2.0]))
        >>> (w * w).sum().trace().backward().norm().item()
        5.0
        """
        return clipping.norm([*map(_values, self._of_parameters("norm").values())])

    def clip_norm(self, max: float) -> Tensor[tuple[()], Any, Any, NoneTape]:
        """Scales the parameters' gradients by one factor, so that their `norm` is at most `max`.

        This object gets the new gradients. Those of traced inputs are neither counted nor scaled.

        Args:
            max: The largest norm to allow, which must be positive.

        Returns:
            The norm before clipping, of shape `()`.

        >>> w = nn.Parameter(sg.tensor([1.5, 2.0]))
        >>> grads = (w * w).sum().trace().backward()
        >>> grads.clip_norm(2.5).item(), grads[w].tolist()
        (5.0, [1.5, 2.0])
        """
        limit, grads = _limit("clip_norm", max), self._of_parameters("clip_norm")
        clipped, before = clipping.to_norm([*map(_values, grads.values())], limit)
        _replace(grads, clipped)
        return before

    def clip_value(self, max: float) -> None:
        """Limits each element of the parameters' gradients to `[-max, max]`.

        This object gets the new gradients. Those of traced inputs stay as they are.

        Args:
            max: The largest magnitude to allow, which must be positive.

        >>> w = nn.Parameter(sg.tensor([0.25, -2.0]))
        >>> grads = (w * w).sum().trace().backward()
        >>> grads.clip_value(1.0)
        >>> grads[w].tolist()
        [0.5, -1.0]
        """
        limit, grads = _limit("clip_value", max), self._of_parameters(None)
        _replace(grads, [_values(x).clip(-limit, limit) for x in grads.values()])

    def _read(self, id: int) -> Gradient | None:
        """A gradient, for the user or to compute with. No later term is added in its memory."""
        slot = self._store.slots.get(id)
        if slot is None or slot.value is None:
            return None if slot is None or slot.rows is None else slot.rows.coalesced()
        slot.is_own = False
        # In a pass that records itself, a closure's own arithmetic is recorded too.
        return slot.value if self._is_recording() else _for_user(slot.value)

    def _read_all(self) -> dict[Variable, Gradient]:
        """The gradients of the tensors that still exist."""
        found = ((slot.variable(), self._read(id)) for id, slot in self._store.slots.items())
        return {variable: x for variable, x in found if variable is not None and x is not None}

    def _branches(self) -> Branches:
        """For the transforms, to which this is a container of tensors."""
        held = self._read_all()
        return Branches(
            [variable.id for variable in held],
            [*map(dense, held.values())],
            lambda values: self._holding(dict(zip(held, values, strict=True))),
        )

    def _holding(self, gradients: dict[Variable, Gradient]) -> Gradients:
        """A new object with these gradients, and the `stats` of this one."""
        return new_gradients(gradients, self.stats, self._store.wrt)

    def _scaled(self, op: str, scale: Callable[[Any, Any], AnyTensor], factor: Any) -> Gradients:
        is_tensor = isinstance(factor, Tensor)
        if is_tensor and factor.ndim:
            raise ShapeError(
                f"{op}: a tensor here must have no axes, got {shapes.show(factor.shape)}: "
                "to scale one gradient, write grads[x] = grads[x] * factor"
            )
        if not is_tensor and not isinstance(factor, SCALAR_TYPES):
            raise DTypeError(
                f"{op}: expected a number or a tensor with no axes, got {type_name(factor)}"
            )

        def scaled(gradient: Gradient) -> Gradient:
            if is_tensor and (factor._status.needs_grad or not is_plain(factor)):
                gradient = dense(gradient)  # rows have no derivative, and no batched form
            values = _values(gradient)
            own = clipping.like(values, factor) if is_tensor else factor
            return _with_values(gradient, scale(values, own))

        return self._holding({variable: scaled(x) for variable, x in self._read_all().items()})

    def _of_parameters(self, op: str | None) -> dict[_core.Slot, Gradient]:
        """The parameters' gradients. Given an `op`, it refuses per-sample ones in that name."""
        found: dict[_core.Slot, Gradient] = {}
        for id, slot in self._store.slots.items():
            if (x := slot.held()) is None or not (slot.is_parameter or id in PARAMETERS):
                continue
            if isinstance(x, RowGradient):
                found[slot] = x.coalesced()
            elif op and (variable := slot.variable()) and len(variable.spec.shape) != x.ndim:
                raise ShapeError(
                    f"{op}: these gradients have an axis of examples, which it would take as a "
                    "whole: call it inside the function that vmap maps"
                )
            else:
                found[slot] = _for_user(x)
        if all(clipping.is_constant(x) for x in found.values() if isinstance(x, Tensor)):
            return found
        return {slot: dense(x) for slot, x in found.items()}

    def _is_recording(self) -> bool:
        return self._running is not None and self._store.origin is not None

    def _term(self, op: str, variable: Variable, grad: AnyTensor) -> AnyTensor:
        """Checks a user's gradient for `variable`, and detaches it unless it is to be recorded."""
        same_type(op, grad._spec, variable.spec)
        if self._running is None and grad._status.is_remembered:
            return grad
        return self._store.joined(grad.copy()) if self._is_recording() else detach_tape(grad)

    def _absent(self, x: AnyTensor) -> KeyError:
        return KeyError(f"no gradient for this tensor: {self._why_absent(x)}")

    def _why_absent(self, x: AnyTensor) -> str:
        if not issubclass(x.dtype, Float | dtypes.Complex):
            return f"it is {x.dtype}, and only Float tensors have one"
        if x._status.is_parameter and not x._status.needs_grad:
            return "the parameter is frozen: set requires_grad = True"
        if self._store.wrt is not None and x._id not in self._store.wrt:
            return "it was not among backward's wrt: add it there"
        if x.op is not None and self._store.wrt is None:
            return f"it is a result of {x.op}, freed during the pass: name it in backward(wrt=...)"
        if x._status.needs_grad:
            return "the loss does not depend on it: use grads.get(x) where that is expected"
        return "it was not traced, or the loss does not depend on it: compute from x.trace()"


class Slot:
    """Where a closure puts the gradient of one input."""

    __slots__ = ("_grads", "_levels", "_slot", "_variable")

    def __init__(
        self, grads: Gradients, slot: _core.Slot, variable: Variable, levels: frozenset[Level]
    ) -> None:
        self._grads, self._slot, self._variable, self._levels = grads, slot, variable, levels

    def add(self, grad: AnyTensor) -> None:
        """Adds a term, which has the input's shape, dtype and device."""
        term = self._grads._term("slot.add", self._variable, checked_tensor("slot.add", grad))
        self._slot.add(sum_examples(term, levels_of([term]) - self._levels), is_own=False)


def _for_user(gradient: AnyTensor) -> AnyTensor:
    """A constant, unless `grad` recorded it for an outer derivative. One that `create_graph` put
    on the tape is read with `traced`."""
    status = gradient._status
    is_followed = (status.needs_grad or status.has_origin) and not status.is_taped
    return gradient if is_followed else detach_tape(gradient)


def dense(gradient: Gradient) -> AnyTensor:
    return gradient.dense() if isinstance(gradient, RowGradient) else gradient


def _values(gradient: Gradient) -> AnyTensor:
    """All its elements that may not be zero."""
    return gradient.values() if isinstance(gradient, RowGradient) else gradient


def _with_values(gradient: Gradient, values: AnyTensor) -> Gradient:
    return gradient.with_values(values) if isinstance(gradient, RowGradient) else values


def _sum(a: Gradient, b: Gradient) -> Gradient:
    if isinstance(a, RowGradient) and isinstance(b, RowGradient):
        return a.plus(b)
    total: AnyTensor = dense(a) + dense(b)
    return total


def _replace(gradients: dict[_core.Slot, Gradient], values: list[AnyTensor]) -> None:
    for (slot, gradient), new in zip(gradients.items(), values, strict=True):
        slot.hold(_with_values(gradient, new))


def new_store(wrt: set[int] | None) -> GradientStore:
    store = GradientStore(wrt)
    store.for_closure = Gradients._of
    return store


def new_gradients(
    held: dict[Variable, Gradient], stats: Stats, wrt: set[int] | None = None
) -> Gradients:
    store = new_store(wrt)
    store.stats = stats
    for variable, gradient in held.items():
        store.put(variable, gradient)
    return Gradients._of(store)


def backward(
    loss: AnyTensor, wrt: object, into: Gradients | None, retain: bool, create_graph: bool
) -> Gradients:
    tapes.traced("backward", loss._status.is_taped)
    shapes.scalar("backward", loss._spec.shape)
    dtypes.differentiable("backward", loss._spec.dtype)
    if into is not None and not isinstance(into, Gradients):
        raise TypeError(f"backward: into must be a Gradients, got {type(into).__name__}")
    store = new_store(None if wrt is None else ids_of(wrt))
    _backward.backward(loss, filled_like("backward", loss, 1), store, retain, create_graph)
    if into is None:
        return Gradients._of(store)
    with changed(grad_mode=HIGHER_ORDER if create_graph else UNRECORDED):
        into._store.absorb(store)
    return into


def ids_of(wrt: object) -> set[int]:
    if isinstance(wrt, Tensor):
        return {wrt._id}
    if hasattr(wrt, "parameters"):
        return {parameter._id for parameter in wrt.parameters()}
    if not isinstance(wrt, Iterable) or isinstance(wrt, str):
        raise TypeError(
            f"backward: wrt takes modules and tensors, or lists of them, got {type(wrt).__name__}"
        )
    return {id for item in wrt for id in ids_of(item)}


def _limit(op: str, given: float) -> float:
    limit = arguments.number(op, "the limit", given)
    if not limit > 0:
        raise ValueError(f"{op}: the limit must be positive, got {limit}")
    return limit
