"""Gradients as plain tensors, and as functions."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, Concatenate, Literal, ParamSpec, overload

from shapegrad._autodiff.backward import backward
from shapegrad._autodiff.custom import without_tape
from shapegrad._autodiff.gradients import GradientStore
from shapegrad._autodiff.mode import DETECT, NO_GRAD, changed, mode
from shapegrad._autodiff.record import record
from shapegrad._autodiff.tape import Node, operations
from shapegrad._autodiff.value import CONSTANT, INFERENCE, NEEDS_GRAD, PARAMETER, TAPED, VIEW, Value
from shapegrad._ops import arithmetic, create
from shapegrad._rules import dtypes, shapes, tapes
from shapegrad._rules.errors import TapeError
from shapegrad._tensor.annotations import D, E, P, S
from shapegrad._tensor.tapes import NoneTape, OwnedTape
from shapegrad._tensor.tensor import AnyTensor, Tensor, unwrap

Traced = Tensor[Any, Any, Any, OwnedTape]
Rest = ParamSpec("Rest")


@overload
def gradient(
    target: Traced,
    sources: Tensor[S, E, D, Any],
    *,
    retain: bool = False,
    create_graph: Literal[False] = False,
) -> Tensor[S, E, D, NoneTape]: ...
@overload
def gradient(
    target: Traced,
    sources: Tensor[S, E, D, Any],
    *,
    retain: bool = False,
    create_graph: Literal[True],
) -> Tensor[S, E, D, OwnedTape]: ...
@overload
def gradient(
    target: Traced, sources: Tensor[S, E, D, Any], *, retain: bool = False, create_graph: bool
) -> Tensor[S, E, D, Any]: ...
@overload
def gradient(
    target: Traced,
    sources: tuple[AnyTensor, ...],
    *,
    retain: bool = False,
    create_graph: bool = False,
) -> tuple[AnyTensor, ...]: ...
@overload
def gradient(
    target: Traced,
    sources: list[Any],
    *,
    retain: bool = False,
    create_graph: bool = False,
) -> list[AnyTensor]: ...
def gradient(
    target: Traced,
    sources: AnyTensor | Sequence[AnyTensor],
    *,
    retain: bool = False,
    create_graph: bool = False,
) -> AnyTensor | Sequence[AnyTensor]:
    """The gradient of the sum of `target` for a source, or for a tuple or list of them.

    A traced source that it does not depend on gets zeros. With `create_graph` the gradients are
    on the tape, to be differentiated again.

    >>> x = sg.tensor([1.0, 2.0]).trace()
    >>> slope = sg.gradient(x**3, x, create_graph=True)
    >>> slope.tolist(), sg.gradient(slope, x).tolist()
    ([3.0, 12.0], [6.0, 12.0])
    """
    op, is_several = "gradient", isinstance(sources, tuple | list)
    out = unwrap(op, target)
    if hasattr(sources, "parameters") or isinstance(sources, dict):
        raise TypeError(
            f"gradient: the sources are a tensor, a tuple or a list, got {type(sources).__name__}: "
            "for a module, pass model.parameters()"
        )
    values = [unwrap(op, x) for x in (sources if isinstance(sources, tuple | list) else [sources])]
    tapes.traced(op, bool(out.flags & TAPED))
    dtypes.differentiable(op, out.dtype, "target")
    for position, x in enumerate(values):
        _check_source(f"source {position}" if is_several else "the source", x)
    if out.flags & (CONSTANT | NEEDS_GRAD) == CONSTANT:
        raise TapeError(
            "gradient: the target is a constant, with nothing on its tape: compute it outside "
            "no_grad(), from the traced sources"
        )
    found: list[AnyTensor] = [Tensor(x) for x in _gradients(out, values, retain, create_graph)]
    return tuple(found) if isinstance(sources, tuple) else found if is_several else found[0]


def _check_source(which: str, x: Value) -> None:
    dtypes.differentiable("gradient", x.dtype, "source")
    if x.flags & NEEDS_GRAD or x.ghost().is_traced:
        return
    cause = (
        "is a frozen parameter: set requires_grad = True"
        if x.flags & PARAMETER
        else "wants no gradient: it was traced with requires_grad=False, or made of constants"
        if x.flags & TAPED
        else "was never traced: write x = x.trace(), and compute the target from that"
    )
    raise TapeError(f"gradient: {which} {cause}")


def _gradients(out: Value, sources: list[Value], retain: bool, create_graph: bool) -> list[Value]:
    store = GradientStore(arithmetic.add)
    if out.flags & NEEDS_GRAD:
        store = backward(
            out,
            create.full("gradient", out.shape, 1, out.dtype, out.backend),
            arithmetic.add,
            wrt={x.id for x in sources},
            into=None,
            retain=retain,
            create_graph=create_graph,
        )

    def of(x: Value) -> Value:
        grad = store.get(x.id) or create.full("gradient", x.shape, 0, x.dtype, x.backend)
        if not create_graph:
            return grad.detach()
        return grad if grad.flags & NEEDS_GRAD else grad.alias(TAPED, grad.node)

    return [of(x) for x in sources]


def value_and_grad(
    f: Callable[Concatenate[AnyTensor, Rest], AnyTensor],
) -> Callable[
    Concatenate[Tensor[S, E, D, P], Rest], tuple[Tensor[tuple[()], E, D, P], Tensor[S, E, D, P]]
]:
    """Like `grad`, but the function gives the value of `f` as well, first."""
    return _differentiated("value_and_grad", f, lambda value, grad: (value, grad))


def grad(
    f: Callable[Concatenate[AnyTensor, Rest], AnyTensor],
) -> Callable[Concatenate[Tensor[S, E, D, P], Rest], Tensor[S, E, D, P]]:
    """The gradient of the scalar function `f` for its first argument, as a function.

    The gradient has that argument's type, so it is on the tape if the argument is.

    >>> sg.grad(sg.grad(lambda x: x**3))(sg.tensor(2.0)).item()
    12.0
    """
    return _differentiated("grad", f, lambda value, grad: grad)


def _differentiated(
    op: str, f: Callable[..., AnyTensor], answer: Callable[[AnyTensor, AnyTensor], object]
) -> Callable[..., Any]:
    if not callable(f):
        raise TypeError(f"{op}: expected a function, as in {op}(f)(x), got {type(f).__name__}")

    @functools.wraps(f, updated=())
    def function(x: AnyTensor, /, *args: object, **kwargs: object) -> object:
        given = unwrap(op, x)
        dtypes.differentiable(op, given.dtype, "first argument")
        is_taped, is_enabled = bool(given.flags & TAPED), not mode.flags & NO_GRAD
        with changed(flags=mode.flags & DETECT):
            own = _fresh(op, given if is_enabled else given.detach())
            out = unwrap(f"{op}: the function's result", f(Tensor(own), *args, **kwargs))
            tapes.traced(op, bool(out.flags & TAPED))
            shapes.scalar(op, out.shape)
            dtypes.differentiable(op, out.dtype, "result")
            outer = _flags_before(own, out) if is_enabled and not is_taped else set()
            # `f` may have read a traced value, such as the argument of an outer `grad`.
            is_recorded = is_enabled and (is_taped or any(flags & TAPED for flags in outer))
            (slope,) = _gradients(out, [own], retain=False, create_graph=is_recorded)

        if is_recorded:
            value, slope = (x if is_taped else without_tape(x) for x in (out, slope))
        else:
            value, slope = out.detach(), slope.detach()
            value.flags |= given.flags & TAPED | (INFERENCE if outer else 0)
            slope.flags |= given.flags & TAPED
        return answer(Tensor(value), Tensor(slope))

    return function


def _fresh(op: str, x: Value) -> Value:
    """`x` on the tape under a new id, so that its other uses do not count as this argument."""
    own = record(op, x.view(x.data), (x, lambda g: g))
    if not own.flags & NEEDS_GRAD:  # as an operation's result, no later pass keeps its gradient
        own.node = Node([x.node] if x.node else [], op, lambda _: None, outputs=(own.id,))
        own.node.results = (own.outline(),)
    own.flags = TAPED | NEEDS_GRAD | VIEW
    return own


def _flags_before(own: Value, out: Value) -> set[int]:
    """Those of the values that need a gradient, are older than `own`, and went into `out`."""
    outlines = [out.outline(), *(x for node in operations(out.node) for x in node.operands)]
    return {flags for id, _, _, flags in outlines if id < own.id and flags & NEEDS_GRAD}
