"""`custom_op`."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, Literal, TypeVar, cast

from shapegrad._autodiff.mode import NO_GRAD, changed, mode
from shapegrad._autodiff.record import record
from shapegrad._autodiff.value import INFERENCE, NEEDS_GRAD, TAPED, Value
from shapegrad._ops import operands
from shapegrad._rules import shapes
from shapegrad._rules.errors import TapeError
from shapegrad._tensor.tensor import AnyTensor, Tensor, unwrap
from shapegrad._tensor.trees import mapped, tensors_in

Forward = TypeVar("Forward", bound=Callable[..., AnyTensor])


def custom_op(
    forward: Forward,
    backward: Callable[..., AnyTensor | Sequence[AnyTensor | None] | None],
    *,
    name: str | None = None,
    reads: Literal["inputs", "output", "both"] = "inputs",
) -> Forward:
    """An operation with the signature of `forward`, and a derivative of your own.

    `forward(*args, **kwargs)` gets its tensors as constants. `backward(grad, *args, **kwargs)`
    gives the gradient of each tensor among `args`, in a tuple if there are several, and `None`
    for one that has none. With `reads="output"` it is `backward(grad, out, **kwargs)`, and no
    input is saved; with `"both"`, `backward(grad, out, *args, **kwargs)`. If it is written in
    tensor operations, it gives the higher derivatives too.

    >>> cube = sg.custom_op(lambda x: x**3, lambda g, x: g * 3 * x**2, name="cube")
    >>> sg.grad(cube)(sg.tensor(2.0)).item()
    12.0
    """
    if not callable(forward) or not callable(backward):
        raise TypeError("custom_op: expected two functions, as in custom_op(forward, backward)")
    if reads not in ("inputs", "output", "both"):
        raise ValueError(f"custom_op: reads must be 'inputs', 'output' or 'both', got {reads!r}")
    op = name_of(forward) if name is None else str(name)

    @functools.wraps(forward, updated=())
    def operation(*args: object, **kwargs: object) -> AnyTensor:
        inputs = [x._value for x in args if isinstance(x, Tensor)]
        others = [
            x._value for x in tensors_in([kwargs, *(x for x in args if not isinstance(x, Tensor))])
        ]
        kwargs = mapped(_constant, kwargs)
        with changed(flags=mode.flags & NO_GRAD):
            given = forward(*mapped(_constant, args), **kwargs)
        result = unwrap(f"{op}: the result of forward", given)
        is_lost = result.flags & (TAPED | NEEDS_GRAD | INFERENCE) or any(
            x.flags & NEEDS_GRAD for x in others
        )
        if is_lost and not mode.flags & NO_GRAD:
            raise TapeError(
                f"{op}: forward read a parameter or a traced tensor that is not one of its "
                "positional arguments, so its gradient would be lost: pass it, or detach() it"
            )
        out = result.view(result.snapshot())
        saved: list[object] = [] if reads == "inputs" else [Tensor(out.saved())]
        saved += () if reads == "output" else args
        ghosts = [x.ghost() for x in inputs]

        def share(g: Value) -> Sequence[object]:
            prepare = _constant if mode.flags & NO_GRAD else _on_tape
            grads = backward(*mapped(prepare, [Tensor(g), *saved]), **kwargs)
            grads = grads if isinstance(grads, tuple | list) else [grads]
            if len(grads) != len(ghosts):
                raise TapeError(
                    f"{op}: backward must give a gradient, or None, for each of {len(ghosts)} "
                    f"tensor arguments, got {len(grads)}"
                )
            return [g, *grads]

        def rule(position: int, grads: Sequence[Any]) -> Value | None:
            g, given = grads[0], grads[position + 1]
            if given is None:
                return None
            what = f"{op}: the gradient of tensor argument {position}"
            grad = unwrap(what, given)
            operands.check_alike(what, ghosts[position], grad)
            shapes.expected(what, grad.shape, ghosts[position].shape)
            # Through `g`, the term is on the loss's tape, as `Value.saved` needs.
            return record(op, grad.view(grad.snapshot()), (grad, lambda h: h), (g, None))

        edges = [(x, functools.partial(rule, position)) for position, x in enumerate(inputs)]
        return Tensor(record(op, out, *edges, *((x, None) for x in others), share=share))

    return cast(Forward, operation)


def _constant(x: AnyTensor) -> AnyTensor:
    return Tensor(x._value.view(x._value.data))


def _on_tape(x: AnyTensor) -> AnyTensor:
    return x.trace(requires_grad=False)


def name_of(f: Callable[..., object]) -> str:
    return str(getattr(f, "__name__", type(f).__name__))
