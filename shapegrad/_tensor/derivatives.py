"""Gradients as plain tensors."""

from collections.abc import Sequence
from typing import Any, Literal, overload

from shapegrad._core.backward import backward
from shapegrad._core.memory import detach_tape
from shapegrad._core.status import TAPED
from shapegrad._core.value import alias, checked_tensor, variable_of
from shapegrad._ops.create import filled_like
from shapegrad._rules import dtypes, tapes
from shapegrad._rules.errors import TapeError
from shapegrad._tensor.gradients import new_store
from shapegrad._tensor.tensor import AnyTensor, Tensor
from shapegrad._types.annotations import D, E, S
from shapegrad._types.tapes import NoneTape, OwnedTape

__all__ = ["gradient"]

Traced = Tensor[Any, Any, Any, OwnedTape]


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
    """Computes the gradient of `target.sum()` with respect to each source, as plain tensors.

    It corresponds to `torch.autograd.grad`. A source that `target` does not depend on gets zeros,
    and one that was never traced raises `TapeError`.

    Args:
        target: A traced `Float` tensor of any shape.
        sources: A traced tensor or a trainable parameter, or a tuple or a list of them.
        retain: Whether the tape can be used for another backward pass.
        create_graph: Whether the gradients are on the tape, to be differentiated again. It implies
            `retain`.

    Returns:
        A tensor with the shape of the source, or a tuple or a list of them, as `sources` is.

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
    dtypes.variable("gradient", x.dtype, "source")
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
            return detach_tape(grad)
        return grad if grad._status.needs_grad else alias(grad, TAPED, grad._node)

    return [of(x) for x in sources]
