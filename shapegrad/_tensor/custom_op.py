"""`custom_op`."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, Literal, TypeVar, cast

from shapegrad._backends.backend import SAME
from shapegrad._core.batched import PerExampleError, levels_of
from shapegrad._core.batching import leading
from shapegrad._core.bind import bind
from shapegrad._core.context import changed, context, is_grad_enabled
from shapegrad._core.forward import has_tangent, keep_tangents
from shapegrad._core.memory import detach, inspect_values
from shapegrad._core.primitive import Primitive
from shapegrad._core.spec import TensorSpec, same_type
from shapegrad._core.status import PLAIN, RECORDING
from shapegrad._core.tape import operations, tick
from shapegrad._core.value import checked_tensor, view
from shapegrad._ops.create import arange, filled_like
from shapegrad._ops.join import stack
from shapegrad._rules.errors import TapeError
from shapegrad._rules.trees import tree_leaves, tree_map
from shapegrad._tensor.pullback import Pullback
from shapegrad._tensor.tensor import AnyTensor, Tensor

__all__ = ["custom_op"]

Forward = TypeVar("Forward", bound=Callable[..., AnyTensor])

_JVP_ADVICE = "jvp takes the derivative of backward, so that must be written in tensor operations"


def custom_op(
    forward: Forward,
    backward: Callable[..., AnyTensor | Sequence[AnyTensor | None] | None],
    *,
    name: str | None = None,
    reads: Literal["inputs", "output", "both"] = "inputs",
) -> Forward:
    """Makes an operation from a function and a derivative of your own.

    If `backward` is written in tensor operations, it gives the higher derivatives and `jvp` too.
    Inside `vmap`, a function that reads values, as NumPy does, is called once for each example.

    Args:
        forward: `forward(*args, **kwargs)` returns one tensor. It gets its tensors as constants.
            Each tensor that needs a gradient must be one of the positional arguments.
        backward: `backward(grad, *args, **kwargs)` gets the gradient of the result, and returns
            that of each tensor among `args`, with its shape and dtype. It returns a tuple if there
            are several, with `None` for one that has no gradient.
        name: The name on the tape and in messages. The default is that of `forward`.
        reads: What is saved for `backward`. With `"output"` it is `backward(grad, out, **kwargs)`,
            and no input is saved. With `"both"` it is `backward(grad, out, *args, **kwargs)`.

    Returns:
        A function with the signature of `forward`, whose calls are recorded on the tape.

    >>> cube = sg.custom_op(lambda x: x**3, lambda g, x: g * 3 * x**2, name="cube")
    >>> sg.grad(cube)(sg.tensor(2.0)).item()
    12.0
    """
    if not callable(forward) or not callable(backward):
        raise TypeError("custom_op: expected two functions, as in custom_op(forward, backward)")
    if reads not in ("inputs", "output", "both"):
        raise ValueError(f"custom_op: reads must be 'inputs', 'output' or 'both', got {reads!r}")
    op = name_of(forward) if name is None else str(name)

    def checked_forward(args: Any, kwargs: Any) -> list[AnyTensor]:
        with changed(
            grad_mode=RECORDING if is_grad_enabled() else context.grad_mode, is_internal=True
        ):
            given = forward(*args, **kwargs)
        status = checked_tensor(f"{op}: the result of forward", given)._status
        check_nothing_lost(given, status.is_taped or status.needs_grad or status.is_inference)
        return [given]

    def check_nothing_lost(x: AnyTensor, is_lost: bool) -> None:
        if (is_lost and is_grad_enabled()) or has_tangent(x):
            raise TapeError(
                f"{op}: forward read a parameter or a traced tensor that is not one of its "
                "positional arguments, so its gradient would be lost: pass it, or detach() it"
            )

    def checked_backward(specs: list[TensorSpec], args: Any, kwargs: Any) -> list[AnyTensor | None]:
        return _checked(op, backward(*args, **kwargs), specs)

    @functools.wraps(forward, updated=())
    def operation(*args: object, **kwargs: object) -> AnyTensor:
        inputs = [x for x in args if isinstance(x, Tensor)]
        others = tree_leaves([kwargs, *(x for x in args if not isinstance(x, Tensor))], Tensor)
        constants, kwargs = tree_map(view, (args, kwargs), Tensor)
        (given,) = _call_user(op, checked_forward, constants, kwargs)
        for x in others:
            check_nothing_lost(x, x.requires_grad)
        saved, specs = () if reads == "output" else args, [x._spec for x in inputs]

        def transposed(g: AnyTensor, *read: object) -> list[AnyTensor | None]:
            return _call_user(op, checked_backward, specs, [g, *read], kwargs)

        def derivative(g: AnyTensor, *out: AnyTensor) -> list[AnyTensor | None]:
            prepare = _on_tape if is_grad_enabled() else lambda x: keep_tangents(x, view(x))
            grads = transposed(*tree_map(prepare, [g, *out, *saved], Tensor))
            return [None, *(None if x is None else _joined(op, x, g) for x in grads)]

        def tangent(tangents: Sequence[AnyTensor | None], out: AnyTensor) -> AnyTensor | None:
            read = saved if reads == "inputs" else (out, *saved)
            return _tangent(op, lambda g: transposed(g, *read), out, tangents[1 : 1 + len(specs)])

        result = view(detach(given), PLAIN)
        primitive = _SAVING_INPUTS if reads == "inputs" else _SAVING_OUTPUT
        return bind(
            primitive, result, *inputs, *others, name=op, derivative=derivative, tangent=tangent
        )

    return cast(Forward, operation)


def _passing_on(vjp: Any, jvp: Any) -> Primitive:
    """A primitive whose output is its first input, on the tapes of all the others."""
    return Primitive(
        "custom_op",
        lambda op, x, *others, **params: x,
        SAME,
        vjp,
        jvp=jvp,
        batch=leading,
        is_view=True,
    )


def _jvp(tangents: Any, out: AnyTensor, tangent: Callable[..., Any]) -> Any:
    return tangent(tangents, out)


_SAVING_INPUTS = _passing_on(lambda g, derivative: derivative(g), _jvp)
_SAVING_OUTPUT = _passing_on(lambda g, out, derivative: derivative(g, out), _jvp)
_ON_TAPE_OF = _passing_on([lambda g: g, None], [lambda t: t, None])


def _call_user(op: str, function: Callable[..., Any], *args: Any) -> list[Any]:
    """Inside `vmap`, a function that reads values, as NumPy does, is called for each example."""
    levels = levels_of(tree_leaves(args, Tensor))
    if not levels:
        results: list[Any] = context.interpreter.call_user(op, function, *args)
        return results
    level = max(levels)
    try:
        with changed(is_transformed=True):
            return list(function(*args))
    except PerExampleError:
        if level.size == 0:
            raise

    def example(at: int, tree: Any) -> Any:
        return tree_map(
            lambda x: level.stack(x)[at] if level in levels_of([x]) else x, tree, Tensor
        )

    # A result is still batched if the function drew random numbers.
    each = [example(at, _call_user(op, function, *example(at, args))) for at in range(level.size)]
    return [None if x[0] is None else level.unstack(stack(x)) for x in zip(*each, strict=True)]


def _tangent(
    op: str, backward: Callable[..., Any], out: AnyTensor, tangents: Sequence[AnyTensor | None]
) -> AnyTensor | None:
    """`backward` is linear in the gradient that it is given, and forward mode is its transpose."""
    pullback, start = Pullback(op), tick()
    with pullback.running():
        upstream = pullback.variable(filled_like(op, out, 0))
        try:
            grads = backward(upstream)
        except TapeError as error:
            raise TapeError(f"{op}: {_JVP_ADVICE}") from error
        wanted = [at for at, t in enumerate(tangents) if t is not None and grads[at] is not None]
        if unrelated := [at for at in wanted if not _depends_on(grads[at], upstream, start)]:
            # Such a gradient is right only if it is zero for any upstream one, as `zeros_like` is.
            uneven = arange(out.size, dtype=out.dtype, device=out.device).cos().reshape(out.shape)
            probed = backward(uneven)
            inspect_values(functools.partial(_check_zero, op), *(probed[at] for at in unrelated))
    pullback.finish([grads[at] for at in wanted])
    store = pullback.gradients([tangents[at] for at in wanted], [upstream], retain=False)
    return pullback.gradient(store, upstream, is_taped=False) if wanted else None


def _depends_on(x: AnyTensor, source: AnyTensor, since: int) -> bool:
    reached = {source._id}
    for node in operations(x._node, since):
        if not reached.isdisjoint(node.inputs):
            reached.update(node.outputs)
    return x._id in reached


def _check_zero(op: str, *grads: AnyTensor) -> None:
    if any((x._array != 0).any() for x in grads):
        raise TapeError(f"{op}: {_JVP_ADVICE}, and must not detach the gradient that it is given")


def _checked(op: str, given: Any, specs: list[TensorSpec]) -> list[AnyTensor | None]:
    grads = list(given) if isinstance(given, tuple | list) else [given]
    if len(grads) != len(specs):
        raise TapeError(
            f"{op}: backward must give a gradient, or None, for each of {len(specs)} "
            f"tensor arguments, got {len(grads)}"
        )
    for position, (grad, spec) in enumerate(zip(grads, specs, strict=True)):
        if grad is not None:
            what = f"{op}: the gradient of tensor argument {position}"
            same_type(what, checked_tensor(what, grad)._spec, spec)
    return grads


def _joined(op: str, grad: AnyTensor, g: AnyTensor) -> AnyTensor:
    """The user's gradient on the tape of `g`, which holds that of the loss, for higher orders."""
    return bind(_ON_TAPE_OF, grad.copy() if grad._version else grad, g, name=op)


def _on_tape(x: AnyTensor) -> AnyTensor:
    return x.trace(requires_grad=False)


def name_of(f: Callable[..., object]) -> str:
    return str(getattr(f, "__name__", type(f).__name__))
