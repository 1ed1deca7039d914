"""`jacobian` and `hessian`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, cast

from shapegrad._core.context import Function
from shapegrad._ops.create import eye, filled_like
from shapegrad._rules import dtypes
from shapegrad._tensor.tensor import AnyTensor
from shapegrad._transforms import arguments
from shapegrad._transforms.jvp import Reversed
from shapegrad._transforms.signatures import Hessian, Jacobian
from shapegrad._transforms.vmap import vmap

__all__ = ["hessian", "jacobian"]


def jacobian(f: Function) -> Jacobian[Function]:
    """Makes a function that computes the Jacobian of `f` with respect to its first argument.

    It takes one forward pass, and one backward pass that is batched over the result's elements.

    Args:
        f: A function from a `Float` tensor of shape `In`, and any other arguments, to one of shape
            `Out`. It runs under `enable_grad`.

    Returns:
        A function with the arguments of `f` that gives `(*Out, *In)`. For trees, it gives a tree
        like the result, in which each leaf is a tree like the argument.

    >>> sg.jacobian(lambda x: x * x[0])(sg.tensor([2.0, 3.0])).tolist()
    [[4.0, 0.0], [3.0, 2.0]]
    """
    return cast(Jacobian[Function], _jacobian("jacobian", f))


def hessian(f: Function) -> Hessian[Function]:
    """Makes a function that computes the Hessian of `f` with respect to its first argument.

    It is the `jacobian` of the `jacobian`, so it holds every second derivative.

    Args:
        f: A function from a `Float` tensor of shape `In`, and any other arguments, to one of shape
            `Out`, which is usually `()`.

    Returns:
        A function with the arguments of `f` that gives `(*Out, *In, *In)`.

    >>> sg.hessian(lambda x: x[0] * x[1] ** 2)(sg.tensor([2.0, 3.0])).tolist()
    [[0.0, 6.0], [6.0, 4.0]]
    """
    return cast(Hessian[Function], _jacobian("hessian", _jacobian("hessian", f)))


def _jacobian(op: str, f: Callable[..., Any]) -> Callable[..., Any]:
    arguments.check_function(op, f)

    @arguments.named_like(f)
    def function(first: object, /, *args: object, **kwargs: object) -> object:
        inputs = arguments.differentiable(op, first, "first argument")
        call = Reversed(inputs, lambda x: f(x, *args, **kwargs))
        places = range(len(call.outputs.tensors))
        return call.outputs.with_tensors(inputs.with_tensors(_rows(call, at)) for at in places)

    return function


def _rows(call: Reversed, place: int) -> list[AnyTensor]:
    """The Jacobian of one of the outputs, for each input."""
    outputs, op = call.outputs.tensors, call.inputs.op
    out = outputs[place]
    dtypes.differentiable(op, out.dtype, "result")

    def row(seed: AnyTensor) -> list[AnyTensor]:
        return call.gradients([seed if at == place else None for at in range(len(outputs))])

    if not out.shape:
        return row(filled_like(op, out, 1))
    basis = eye(out.size, dtype=out.dtype, device=out.device).reshape((out.size, *out.shape))
    return [x.reshape((*out.shape, *x.shape[1:])) for x in vmap(row)(basis)]
