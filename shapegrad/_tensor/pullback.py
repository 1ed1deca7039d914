"""Reverse mode for one call of a function: what `grad`, `vjp` and `jacobian` share.

All calls use the one tape. They stay apart because each gives its arguments new ids, and
differentiates only the operations that ran after it began.
"""

from __future__ import annotations

import weakref
from collections.abc import Iterable, Sequence

from shapegrad._backends.backend import SAME
from shapegrad._core.backward import backward_through
from shapegrad._core.batching import leading
from shapegrad._core.bind import bind
from shapegrad._core.context import changed, context
from shapegrad._core.gradients import GradientStore
from shapegrad._core.memory import detach, detach_tape
from shapegrad._core.origins import origin_among, result_status
from shapegrad._core.primitive import Primitive
from shapegrad._core.status import (
    CONSTANT_GRADIENT,
    DATA,
    ENABLE_GRAD,
    HIGHER_ORDER,
    INFERENCE,
    NEEDS_GRAD,
    NO_GRAD,
    RECORDING,
    REMEMBERED,
    TAPED,
    Status,
)
from shapegrad._core.tape import Node, Operand, merge, operations, tick
from shapegrad._core.value import alias
from shapegrad._ops.create import filled_like
from shapegrad._ops.move import IDENTITY
from shapegrad._tensor.gradients import new_store
from shapegrad._types.annotations import AnyTensor

# For each variable of a `vjp` that has returned, the ids of all the tensors of its call.
_FINISHED: weakref.WeakKeyDictionary[Node, range] = weakref.WeakKeyDictionary()


class Pullback:
    """Use it in this order: `variable` for each argument and the function itself, both inside
    `running`; then `finish`; and then `gradients` any number of times."""

    def __init__(self, op: str) -> None:
        self.op, self._start, self._mode = op, tick(), context.grad_mode
        # Whether an outer derivative may pass through the results, which must then be recorded.
        self.is_recorded = False
        # Outside all transforms and `enable_grad`, a recorded result that is not traced is like an
        # expression of parameters. If it were remembered, a loop of updates would keep every step.
        self._untaped = REMEMBERED if context.is_transformed or self._mode.remembers else NEEDS_GRAD
        self._own_traces: set[int] = set()
        self._outputs: Sequence[AnyTensor] = ()
        self._history: list[Node] = []  # the operations that led to the outputs
        self._constants: list[Operand] = []  # outer tensors that the results give no gradient

    def running(self, remembers: bool = True, owns_traces: bool = False) -> changed:
        """With `owns_traces`, a tensor that the function itself traces, as a gradient penalty does,
        is not taken for the variable of an outer derivative."""
        mode = ENABLE_GRAD if remembers or self._mode.remembers else RECORDING
        traces = self._own_traces if owns_traces else context.new_traces
        return changed(grad_mode=mode, is_transformed=True, new_traces=traces)

    def variable(self, x: AnyTensor) -> AnyTensor:
        """`x` on the tape under a new id, so that its other uses do not count as this argument."""
        self.is_recorded |= self._mode.is_enabled and x._status.is_transient
        if x._status.is_remembered:
            self._untaped = REMEMBERED
        own = bind(IDENTITY, x if self._mode.is_enabled else detach_tape(x), name=self.op)
        if not own._status.needs_grad:  # as an operation's result, no later pass keeps its gradient
            parents = [x._node] if x._node and self._mode.is_enabled else []
            own._node = Node(parents, self.op, _no_inputs, outputs=[own._id], results=[own._spec])
        own._status = TAPED | NEEDS_GRAD
        return own

    def finish(self, outputs: Sequence[AnyTensor], others: Sequence[AnyTensor] = ()) -> None:
        """Takes the results that will be differentiated, and any `others`."""
        for x in outputs:
            if x._status.has_origin:
                result_status(RECORDING, self.op, x._status | TAPED, True, [x])  # raises or warns
        self._outputs, self._history = outputs, _history_of(outputs)
        if self.is_recorded or not self._mode.is_enabled:
            return
        results, tape = [*outputs, *others], self._history
        if others and not {None, *tape}.issuperset(x._node for x in others):
            tape = _history_of(results)
        read = [x for node in tape for x in node.operands]
        read += [(x._id, x._spec, x._status) for x in results]
        older = [x for x in read if x[0] < self._start and x[2].needs_grad]
        for node in tape if older and _FINISHED else ():
            if ids := _FINISHED.get(node):  # the function called the pullback of that `vjp`
                older = [x for x in older if x[0] not in ids]
        # The function may have read a traced value, such as the argument of an outer `grad`.
        is_all_recorded = self._mode.remembers or self._mode is HIGHER_ORDER
        traced = {id for id, _, status in older if status.is_transient} - self._own_traces
        self.is_recorded = bool(older if is_all_recorded else traced)
        if not self.is_recorded:
            self._constants = older

    def outlive(self, variables: Sequence[AnyTensor]) -> None:
        """Notes a call whose tape is kept, as that of `vjp` is. If a later `grad` calls its
        pullback, that `grad` must not take this call's tensors for those of an outer derivative."""
        for x in () if self.is_recorded else variables:
            assert x._node is not None
            _FINISHED[x._node] = range(self._start, tick())

    def gradients(
        self, seeds: Sequence[AnyTensor | None], wrt: Iterable[AnyTensor], retain: bool
    ) -> GradientStore:
        """Runs a backward pass. `seeds` are the gradients of the outputs, with `None` for zero."""
        pairs = zip(self._outputs, seeds, strict=True)
        roots = [(x, seed) for x, seed in pairs if seed is not None and x._status.needs_grad]
        store = new_store({x._id for x in wrt})
        if roots:
            outputs, given = [x for x, _ in roots], [seed for _, seed in roots]
            is_wanted = self.is_recorded or any(x._status.needs_grad for x in given)
            create_graph = is_wanted and context.grad_mode.is_enabled
            if not create_graph:
                given = [detach_tape(x) if x._status is not DATA else x for x in given]
            with changed(is_transformed=True):
                backward_through(
                    self._tape(outputs, store), outputs, given, store, retain, create_graph
                )
        return store

    def _tape(self, outputs: Sequence[AnyTensor], store: GradientStore) -> list[Node]:
        """The operations to differentiate: those of this call. What was computed before it is a
        constant, except an expression of parameters, such as a transposed weight that is kept."""
        wrt = store.wrt or set()
        history = self._history if len(outputs) == len(self._outputs) else _history_of(outputs)
        return [
            node
            for node in history
            if node.sequence > self._start or (node.is_reusable and wrt.isdisjoint(node.outputs))
        ]

    def value(self, x: AnyTensor, is_taped: bool, is_plain: bool = False) -> AnyTensor:
        """A result of the function, as the caller gets it. If it is a constant, it is marked as
        inference unless it `is_plain`."""
        if self.is_recorded or x._status.has_origin:
            return retyped(x, TAPED if is_taped else self._untaped)
        is_lost = x._status.needs_grad and not is_plain
        return self._constant(x, is_taped, INFERENCE if is_lost else DATA)

    def gradient(self, store: GradientStore, variable: AnyTensor, is_taped: bool) -> AnyTensor:
        grad = store.get(variable._id)
        grad = filled_like(self.op, variable, 0) if grad is None else grad
        if store.origin is not None or (self.is_recorded and context.grad_mode.is_enabled):
            return retyped(grad, TAPED if is_taped else self._untaped_now())
        return self._constant(grad, is_taped, CONSTANT_GRADIENT)

    def of_parameter(self, store: GradientStore, grad: AnyTensor) -> AnyTensor:
        """What `Gradients` is to hold. A constant is not marked, as in a plain backward pass."""
        if store.origin is not None:
            return retyped(grad, self._untaped)
        return detach(grad) if self._mode is NO_GRAD else grad

    def _untaped_now(self) -> Status:
        """A pullback may be called inside a transform that began after it."""
        is_inside = context.is_transformed or context.grad_mode.remembers
        return REMEMBERED if is_inside else self._untaped

    def _constant(self, x: AnyTensor, is_taped: bool, marked: Status) -> AnyTensor:
        """If the function read trainable parameters, it is `marked` as giving them no gradient."""
        constant = detach_tape(x)
        if is_taped:
            constant._status |= TAPED
        elif self._constants and marked.has_origin:
            constant._status, constant._origin = marked, origin_among(self._constants)
        return constant


def _history_of(tensors: Sequence[AnyTensor]) -> list[Node]:
    return operations(merge(x._node for x in tensors))


def _no_inputs(grads: GradientStore) -> None: ...


def retyped(x: AnyTensor, status: Status) -> AnyTensor:
    """An alias of `x` with the tape type of this status. It keeps its nodes, traced or not."""
    if x._status.has_origin:
        return x
    if status.is_taped:
        return alias(x, TAPED.but(needs_grad=x._status.needs_grad), x._node)
    return alias(x, status, x._node) if x._status.needs_grad else alias(x, DATA, None)


# Its output is its first input, on the tapes of all the others, which get no gradient from it.
ALONGSIDE = Primitive(
    "alongside",
    lambda op, x, *others: x,
    SAME,
    [lambda g: g, lambda g: None],
    jvp=[lambda t: t, None],
    batch=leading,
    is_view=True,
)
