"""Gradients as plain tensors, and as functions."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, Concatenate, Literal, ParamSpec, overload

from shapegrad._core.backward import backward
from shapegrad._core.bind import bind
from shapegrad._core.context import changed, is_grad_enabled
from shapegrad._core.origins import origin_among
from shapegrad._core.status import CONSTANT_GRADIENT, INFERENCE, NEEDS_GRAD, PLAIN, RECORDING, TAPED
from shapegrad._core.tape import Node, Operand, operations
from shapegrad._core.tracing import without_tape
from shapegrad._core.value import alias, checked_tensor, variable_of
from shapegrad._ops.create import filled_like
from shapegrad._ops.move import IDENTITY
from shapegrad._rules import dtypes, shapes, tapes
from shapegrad._rules.errors import TapeError
from shapegrad._tensor.gradients import new_store
from shapegrad._tensor.tensor import AnyTensor, Tensor
from shapegrad._types.annotations import D, E, P, S
from shapegrad._types.tapes import NoneTape, OwnedTape

__all__ = ["grad", "gradient", "value_and_grad"]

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
    target: Traced, sources: list[Any], *, retain: bool = False, create_graph: bool = False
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
    out = checked_tensor(op, target)
    if hasattr(sources, "parameters") or isinstance(sources, dict):
        raise TypeError(
            f"gradient: the sources are a tensor, a tuple or a list, got {type(sources).__name__}: "
            "for a module, pass model.parameters()"
        )
    values = [
        checked_tensor(op, x) for x in (sources if isinstance(sources, tuple | list) else [sources])
    ]
    tapes.traced(op, out._status.is_taped)
    dtypes.differentiable(op, out.dtype, "target")
    for position, x in enumerate(values):
        _check_source(f"source {position}" if is_several else "the source", x)
    if out._status.is_data and not out._status.needs_grad:
        raise TapeError(
            "gradient: the target is a constant, with nothing on its tape: compute it outside "
            "no_grad(), from the traced sources"
        )
    found = _gradients(out, values, retain, create_graph)
    return tuple(found) if isinstance(sources, tuple) else found if is_several else found[0]


def _check_source(which: str, x: AnyTensor) -> None:
    dtypes.differentiable("gradient", x.dtype, "source")
    if x._status.needs_grad or variable_of(x).is_traced:
        return
    cause = (
        "is a frozen parameter: set requires_grad = True"
        if x._status.is_parameter
        else "wants no gradient: it was traced with requires_grad=False, or made of constants"
        if x._status.is_taped
        else "was never traced: write x = x.trace(), and compute the target from that"
    )
    raise TapeError(f"gradient: {which} {cause}")


def _gradients(
    out: AnyTensor, sources: list[AnyTensor], retain: bool, create_graph: bool
) -> list[AnyTensor]:
    store = new_store({x._id for x in sources})
    if out._status.needs_grad:
        backward(out, filled_like("gradient", out, 1), store, retain, create_graph)

    def of(x: AnyTensor) -> AnyTensor:
        grad = store.get(x._id)
        grad = filled_like("gradient", x, 0) if grad is None else grad
        if not create_graph:
            return grad.detach()
        return grad if grad._status.needs_grad else alias(grad, TAPED, grad._node)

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

    The gradient has that argument's type, so it is on the tape if the argument is. Otherwise it is
    a constant, and if `f` has trainable parameters, it warns when it enters a loss.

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
        given = checked_tensor(op, x)
        dtypes.differentiable(op, given.dtype, "first argument")
        is_taped, is_enabled = given._status.is_taped, is_grad_enabled()
        with changed(grad_mode=RECORDING):
            own = _fresh(op, given if is_enabled else given.detach())
            out = checked_tensor(f"{op}: the function's result", f(own, *args, **kwargs))
            tapes.traced(op, out._status.is_taped)
            shapes.scalar(op, out.shape)
            dtypes.differentiable(op, out.dtype, "result")
            outer = _older_inputs(own, out) if is_enabled and not is_taped else []
            # `f` may have read a traced value, such as the argument of an outer `grad`.
            is_recorded = is_enabled and (is_taped or any(x.is_taped for _, _, x in outer))
            (slope,) = _gradients(out, [own], retain=False, create_graph=is_recorded)

        if is_recorded:
            value, slope = (x if is_taped else without_tape(x) for x in (out, slope))
        else:
            value, slope = out.detach(), slope.detach()
            slope._status |= TAPED if is_taped else PLAIN
            value._status = slope._status
            if outer:  # the parameters that `f` read get no gradient through these
                value._status, slope._status = INFERENCE, CONSTANT_GRADIENT
                value._origin = slope._origin = origin_among(outer)
        return answer(value, slope)

    return function


def _fresh(op: str, x: AnyTensor) -> AnyTensor:
    """`x` on the tape under a new id, so that its other uses do not count as this argument."""
    own = bind(IDENTITY, x, name=op)
    if not own._status.needs_grad:  # as an operation's result, no later pass keeps its gradient
        parents = [x._node] if x._node else []
        own._node = Node(parents, op, lambda _: None, outputs=[own._id], results=[own._spec])
    own._status = TAPED | NEEDS_GRAD
    return own


def _older_inputs(own: AnyTensor, out: AnyTensor) -> list[Operand]:
    """Each tensor that needs a gradient, is older than `own`, and went into `out`."""
    operands = [x for node in operations(out._node) for x in node.operands]
    operands.append((out._id, out._spec, out._status))
    return [x for x in operands if x[0] < own._id and x[2].needs_grad]
