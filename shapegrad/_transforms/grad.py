"""`grad` and `value_and_grad`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, Concatenate, Literal, TypeAlias, overload

from typing_extensions import TypeVar

from shapegrad._backends.devices import Device
from shapegrad._core.context import context
from shapegrad._core.forward import has_tangent
from shapegrad._core.gradients import GradientStore
from shapegrad._core.value import checked_tensor, type_name
from shapegrad._ops import arguments as checks
from shapegrad._ops.create import filled_like
from shapegrad._rules import derivatives, dtypes, shapes, tapes
from shapegrad._rules.dtypes import DType
from shapegrad._rules.errors import TapeError
from shapegrad._rules.trees import tree_leaves
from shapegrad._tensor.gradients import Gradients, new_store
from shapegrad._tensor.pullback import Pullback, retyped
from shapegrad._tensor.tensor import AnyTensor, Tensor
from shapegrad._transforms import arguments
from shapegrad._transforms.signatures import (
    Grad,
    GradWithAux,
    Rest,
    ValueAndGrad,
    ValueAndGradWithAux,
)
from shapegrad._transforms.trees import Tree
from shapegrad.nn._module import Module
from shapegrad.nn._with_parameters import trainable

__all__ = ["grad", "value_and_grad"]

# A variable of a generic `f` that ends up in the result is unknown there.
S = TypeVar("S", bound=tuple[Any, ...], default=Any)
E = TypeVar("E", bound=DType, default=Any)
D = TypeVar("D", bound=Device, default=Any)
Aux = TypeVar("Aux", default=Any)
# A checker takes Python's `sum` of tensors to be a tensor or a number, since it may be empty.
Loss: TypeAlias = AnyTensor | float


@overload
def value_and_grad(
    f: Callable[Concatenate[Any, Rest], Loss], has_aux: Literal[False] = False
) -> ValueAndGrad[object, Rest]: ...
@overload
def value_and_grad(
    f: Callable[Concatenate[Any, Rest], tuple[Loss, Tensor[S, E, D, Any]]],
    has_aux: Literal[True],
) -> ValueAndGradWithAux[object, Rest, Tensor[S, E, D, Any]]: ...
@overload
def value_and_grad(
    f: Callable[Concatenate[Any, Rest], tuple[Loss, Aux]], has_aux: Literal[True]
) -> ValueAndGradWithAux[object, Rest, Aux]: ...
@overload
def value_and_grad(
    f: Callable[..., Loss | Sequence[object]], has_aux: bool
) -> Callable[..., Any]: ...
def value_and_grad(f: Callable[..., Any], has_aux: bool = False) -> Callable[..., Any]:
    """Like `grad`, but the function gives `(value, gradient)`, where the value is that of `f`.

    Args:
        f: A function that returns a `Float` tensor of shape `()`.
        has_aux: `f` returns `(loss, aux)`, and the function gives `((loss, aux), gradient)`.

    >>> model, x = nn.Linear(3, 1), sg.ones((4, 3))
    >>> loss, grads = sg.value_and_grad(lambda m, x: m(x).sum())(model, x)
    >>> loss.shape, grads[model.bias].tolist()
    ((), [4.0])
    """
    return _differentiated("value_and_grad", f, has_aux, gives_value=True)


@overload
def grad(
    f: Callable[Concatenate[Any, Rest], Loss], has_aux: Literal[False] = False
) -> Grad[object, Rest]: ...
@overload
def grad(
    f: Callable[Concatenate[Any, Rest], tuple[Loss, Tensor[S, E, D, Any]]],
    has_aux: Literal[True],
) -> GradWithAux[object, Rest, Tensor[S, E, D, Any]]: ...
@overload
def grad(
    f: Callable[Concatenate[Any, Rest], tuple[Loss, Aux]], has_aux: Literal[True]
) -> GradWithAux[object, Rest, Aux]: ...
@overload
def grad(f: Callable[..., Loss | Sequence[object]], has_aux: bool) -> Callable[..., Any]: ...
def grad(f: Callable[..., Any], has_aux: bool = False) -> Callable[..., Any]:
    """The gradient of the scalar function `f` for its first argument, as a function.

    That argument is a tensor, a module, or a tree of them: tuples, lists, dicts and dataclasses.
    The gradient has the same structure and types, with `Gradients` in place of a module. For a
    module or a tree, `f` runs under `enable_grad`, and so needs no `trace`.

    A tensor's gradient is on the tape if the tensor is. Otherwise, outside `enable_grad` and other
    transforms, it is a constant, which warns when it enters a loss if `f` has trainable parameters.

    Args:
        f: A function that returns a `Float` tensor of shape `()`.
        has_aux: `f` returns `(loss, aux)`, and the function gives `(gradient, aux)`.

    >>> sg.grad(sg.grad(lambda x: x**3))(sg.tensor(2.0)).item()
    12.0
    >>> slopes = sg.grad(lambda p: p["w"] * p["b"])({"w": sg.tensor(2.0), "b": sg.tensor(3.0)})
    >>> slopes["w"].item(), slopes["b"].item()
    (3.0, 2.0)
    """
    return _differentiated("grad", f, has_aux, gives_value=False)


def _differentiated(
    op: str, f: Callable[..., Any], has_aux: bool, gives_value: bool
) -> Callable[..., Any]:
    arguments.check_function(op, f)
    has_aux = checks.flag(op, "has_aux", has_aux)

    @arguments.named_like(f)
    def function(first: object, /, *args: object, **kwargs: object) -> object:
        given = arguments.differentiable(op, first, "first argument", takes_modules=True)
        modules = [x for x in given.leaves if isinstance(x, Module)]
        is_outermost = not given.tensors and not _is_nested(args, kwargs)
        pullback, parameters = Pullback(op), trainable(modules)
        with parameters:
            with pullback.running(remembers=not isinstance(first, Tensor)):
                own = [*map(pullback.variable, given.tensors)]
                returned = f(given.with_tensors(own), *args, **kwargs)
            loss, aux = _loss_and_aux(op, returned, has_aux)
            if is_outermost:
                pullback.take([loss])
            else:
                pullback.finish([loss], aux.tensors)
            _check_loss(op, loss, has_modules=bool(modules))
            wrt = [*own, *(x for group in parameters.groups for x in group)]
            store = pullback.gradients([filled_like(op, loss, 1)], wrt, retain=False)

        pairs = zip(own, given.tensors, strict=True)
        slopes = (pullback.gradient(store, x, leaf._status.is_taped) for x, leaf in pairs)
        shares = (_of_module(store, group) for group in parameters.groups)
        gradient = given.with_leaves(
            next(slopes) if isinstance(x, Tensor) else next(shares) if isinstance(x, Module) else x
            for x in given.leaves
        )
        is_taped = any(x._status.is_taped for x in given.tensors)
        others = aux.map(lambda x: pullback.value(x, is_taped and x._status.is_taped))
        if not gives_value:
            return (gradient, others) if has_aux else gradient
        value = pullback.value(loss, is_taped)
        return (value, others) if has_aux else value, gradient

    return function


def _is_nested(args: object, kwargs: object) -> bool:
    """Whether a derivative of a module's gradient may be wanted. If not, the usual training step
    is spared a search of the tape."""
    if context.grad_mode.remembers or context.is_transformed:
        return True
    given = tree_leaves((args, kwargs), Tensor)
    return any(x._status.is_transient and x._status.needs_grad for x in given)


def _loss_and_aux(op: str, returned: Any, has_aux: bool) -> tuple[AnyTensor, Tree]:
    is_pair = isinstance(returned, tuple | list) and len(returned) == 2
    if has_aux and not is_pair:
        raise derivatives.missing_pair(op, type_name(returned))
    if is_pair and not has_aux:
        raise derivatives.unexpected_pair(op)
    loss, aux = returned if has_aux else (returned, None)
    return checked_tensor(f"{op}: the function's result", loss), Tree(op, aux)


def _check_loss(op: str, loss: AnyTensor, has_modules: bool) -> None:
    if not has_modules:  # a function of an outer derivative's variable alone has the gradient zero
        tapes.traced(op, loss._status.is_transient or has_tangent(loss))
    shapes.scalar(op, loss.shape)
    dtypes.differentiable(op, loss.dtype, "result")
    if has_modules and not loss._status.needs_grad:
        raise TapeError(
            f"{op}: the loss depends on nothing that needs a gradient: it was computed under "
            "no_grad(), or only from constants, detached values and frozen parameters"
        )


def _of_module(store: GradientStore, parameters: Sequence[AnyTensor]) -> Gradients:
    """The part of a pass's gradients that belongs to these parameters."""
    own = new_store(None)
    own.stats = store.stats
    for x in parameters:
        if (slot := store.slots.get(x._id)) is not None:
            own.slots[x._id] = slot
            if store.origin is not None and slot.value is not None:
                slot.value = retyped(slot.value, is_taped=False)
    return Gradients._of(own)
