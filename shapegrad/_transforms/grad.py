"""`grad` and `value_and_grad`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, Concatenate, Literal, TypeAlias, overload

from typing_extensions import TypeVar

from shapegrad._backends.devices import Device
from shapegrad._core.forward import has_tangent
from shapegrad._core.gradients import GradientStore
from shapegrad._core.status import REMEMBERED
from shapegrad._core.tape import operations
from shapegrad._core.value import Variable, checked_tensor, type_name, variable_of
from shapegrad._ops import arguments as checks
from shapegrad._ops.create import filled_like
from shapegrad._rules import derivatives, dtypes, shapes, tapes
from shapegrad._rules.dtypes import DType
from shapegrad._rules.errors import TapeError, warn
from shapegrad._tensor.gradients import Gradient, Gradients, new_gradients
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
from shapegrad.nn._copying import Copier
from shapegrad.nn._module import Module
from shapegrad.nn._state import Buffer, Parameter
from shapegrad.nn._with_parameters import StandIn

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
    """Makes a function that computes both `f` and its gradient, from one call of `f`.

    The gradient is for the first argument, which may be anything that `grad` takes.

    Args:
        f: A function that returns a `Float` tensor of shape `()`.
        has_aux: Whether `f` returns `(loss, aux)`, where `aux` is passed on and not differentiated.

    Returns:
        A function with the arguments of `f` that gives `(loss, gradient)`, or with `has_aux`,
        `((loss, aux), gradient)`.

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
    """Makes a function that computes the gradient of `f` with respect to its first argument.

    That argument is a tensor, a module, or a tree of them: tuples, lists, dicts and dataclasses.
    For a module or a tree, `f` runs under `enable_grad`, and so needs no `trace`.

    A tensor's gradient is on the tape if the tensor is. Otherwise, outside `enable_grad` and other
    transforms, it is a constant, which warns when it enters a loss if `f` has trainable parameters.

    Args:
        f: A function that returns a `Float` tensor of shape `()`.
        has_aux: Whether `f` returns `(loss, aux)`, where `aux` is passed on and not differentiated.

    Returns:
        A function with the arguments of `f` that gives the gradient, or with `has_aux`,
        `(gradient, aux)`. The gradient has the structure, shapes and dtypes of the first argument,
        with `Gradients` in place of a module.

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
        pullback = Pullback(op)
        has_modules = any(isinstance(x, Module) for x in given.leaves)
        with pullback.running(remembers=not isinstance(first, Tensor), owns_traces=has_modules):
            own = [_differentiable(pullback, x) for x in given.leaves]
            passed = (x.module if isinstance(x, _Weights) else x for x in own)
            returned = f(given.with_leaves(passed), *args, **kwargs)
        loss, aux = _loss_and_aux(op, returned, has_aux)
        pullback.finish([loss], aux.tensors)
        _check_loss(op, loss, has_modules)
        wrt = [x for x in own if isinstance(x, Tensor)]
        wrt += [x for weights in own if isinstance(weights, _Weights) for x in weights.used]
        store = pullback.gradients([filled_like(op, loss, 1)], wrt, retain=False)

        def gradient_of(leaf: Any, x: object) -> object:
            if isinstance(x, Tensor):
                if isinstance(leaf, Parameter) and store.held(x._id) is None:
                    _warn_if_read_directly(op, loss, leaf, x)
                return pullback.gradient(store, x, leaf._status.is_taped)
            return x.gradients(pullback, store) if isinstance(x, _Weights) else x

        gradient = given.with_leaves([*map(gradient_of, given.leaves, own)])
        is_taped = any(x._status.is_taped for x in given.tensors)
        # Like a model's state from step to step, the aux of a module is meant as a constant.
        others = aux.map(lambda x: pullback.value(x, is_taped and x._status.is_taped, has_modules))
        if not gives_value:
            return (gradient, others) if has_aux else gradient
        value = pullback.value(loss, is_taped)
        return (value, others) if has_aux else value, gradient

    return function


def _warn_if_read_directly(op: str, loss: AnyTensor, parameter: AnyTensor, own: AnyTensor) -> None:
    """Warns if `f` reads a parameter directly instead of through its argument. That works for the
    parameters of a module, so users may expect it to work for a single one."""
    for node in operations(loss._node, since=own._id):
        if parameter._id in node.inputs and own._id not in node.outputs:
            return warn(
                f"{op}: the gradient of a parameter of shape {shapes.show(parameter.shape)} is "
                "zero, because the function reads the parameter itself, and not the tensor that it "
                "is given for it: use its argument, or pass a module that holds the parameter"
            )


def _differentiable(pullback: Pullback, leaf: object) -> object:
    if isinstance(leaf, Tensor):
        return pullback.variable(leaf)
    return _Weights(pullback, leaf) if isinstance(leaf, Module) else leaf


class _Weights:
    """The trainable parameters of a module, and the module that `f` is given.

    That is the module itself, unless it came from `with_parameters`. The tensors that it was given
    there are arguments like any other, and so get new variables, in a copy of the module.
    """

    def __init__(self, pullback: Pullback, module: Module) -> None:
        self.module, self._given = module, [*filter(_is_trainable, module.parameters())]
        fresh: dict[AnyTensor, AnyTensor] = {
            x: StandIn(retyped(pullback.variable(x), REMEMBERED), is_trainable=True)
            for x in self._given
            if isinstance(x, StandIn)
        }
        self.used = [fresh.get(x, x) for x in self._given] if fresh else self._given
        if fresh:
            kept: dict[AnyTensor, AnyTensor] = {
                x: x for _, x in module._find() if isinstance(x, Buffer)
            }
            self.module = Copier(kept | fresh).copy(module)

    def gradients(self, pullback: Pullback, store: GradientStore) -> Gradients:
        own: dict[Variable, Gradient] = {}
        for given, used in zip(self._given, self.used, strict=True):
            if isinstance(held := store.held(used._id), Tensor):
                held = pullback.of_parameter(store, held)
            if held is not None:
                own[variable_of(given)] = held
        return new_gradients(own, store.stats)


def _is_trainable(x: AnyTensor) -> bool:
    return x.is_trainable if isinstance(x, StandIn) else x._status.needs_grad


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
