"""`grad`, `value_and_grad`, `jvp`, `vjp`, `jacobian` and `hessian`.

Where all is known, `grad` runs for real, and so its results have exact tapes. In every other case
the function is entered once, and the results have their shapes, on tapes that are not known.
"""

import functools
from collections.abc import Callable
from typing import Any

from shapegrad._core.abstract import abstract_tensor
from shapegrad._core.context import context
from shapegrad._core.spec import same_type
from shapegrad._core.value import Value, variable_of
from shapegrad._follow import library, provenance, trees
from shapegrad._follow.calls import Model, call, models
from shapegrad._follow.interpreter import Following
from shapegrad._follow.joins import settled
from shapegrad._follow.models.layers import members
from shapegrad._follow.operators import operand
from shapegrad._follow.paths import for_each_case
from shapegrad._follow.provenance import Provenance, TapeDoubt
from shapegrad._follow.state import run
from shapegrad._follow.values import MISSING, Array, Either, Opaque, Parts, Unknown, is_whole
from shapegrad._rules import derivatives, dtypes, shapes
from shapegrad._rules.symbols import UNKNOWN_FLOAT
from shapegrad._tensor.gradients import Gradients
from shapegrad._tensor.pullback import Pullback
from shapegrad._transforms.grad import grad, value_and_grad
from shapegrad._transforms.jacobian import hessian, jacobian
from shapegrad._transforms.jvp import jvp, vjp
from shapegrad.nn._module import Module
from shapegrad.nn._state import Parameter


class _Unsure(Exception):
    """Leaves the real `grad`, since the tape of the function's result is not known."""


def _gradient_function(transform: Any, f: Any, has_aux: Any = False) -> Model:
    op = transform.__name__

    def function(first: Any, /, *args: Any, **kwargs: Any) -> Any:
        first, returned, node = operand(first), MISSING, run.node
        if type(first) is Either and not trees.is_tensor(first):
            return for_each_case(lambda option: function(option, *args, **kwargs), first)
        _check_argument(op, first, "first argument", takes_modules=True)

        def enter(x: Any) -> Any:
            nonlocal returned
            returned = settled(call(f, [x, *args], kwargs))
            run.node = node
            returned = _loss_and_aux(op, returned, has_aux)
            return returned

        is_exact = _is_exact(first) and isinstance(has_aux, bool)
        if is_exact and (result := _exactly(transform, enter, has_aux, first)) is not None:
            return result
        if returned is MISSING:
            _entered(op, enter, first, remembers=not trees.is_tensor(first))
        loss, aux, gradient = *map(_on_unknown_tapes, returned), _gradient_like(first)
        if not isinstance(has_aux, bool):
            return run.unknown("it is not known whether this has an auxiliary result")
        if transform is grad:
            return Parts((gradient, aux)) if has_aux else gradient
        return Parts((Parts((loss, aux)) if has_aux else loss, gradient))

    return Model(function)


def _is_exact(first: Any) -> bool:
    modules = [x for x in trees.parts(first) if isinstance(x, Module)]
    is_doubtful = modules and (run.doubts_freezing or not all(members(x)[1] for x in modules))
    # A mistake may have kept some gradients from being made.
    return trees.is_exact(first) and not is_doubtful and not run.report.findings


def _exactly(transform: Any, enter: Callable[[Any], Any], has_aux: bool, first: Any) -> Any:
    """The result of the real transform, or `None`."""

    def f(x: Any) -> Any:
        loss, aux = enter(x)
        if not trees.is_exact((loss, aux)):
            raise _Unsure
        return (loss, aux) if has_aux else loss

    def differentiated(x: Any) -> Any:
        try:
            return transform(f, has_aux)(x)
        except _Unsure:
            return None

    recorded = Following.recorded_gradients
    result = library.apply(differentiated, [first], has_effects=True)
    for x in trees.parts(result) if Following.recorded_gradients != recorded else ():
        if isinstance(x, Value | Gradients):  # its tape lacks the operations of the backward pass
            provenance.doubt_tape(x, TapeDoubt.OPERATIONS)
    return None if type(result) is Unknown else result


def _loss_and_aux(op: str, returned: Any, has_aux: Any) -> tuple[Any, Any]:
    is_pair = isinstance(returned, tuple | list) and len(returned) == 2 and is_whole(returned)
    if has_aux is False and is_pair:
        library.refuse(derivatives.unexpected_pair(op), [])
    if has_aux is True and trees.is_tensor(returned):
        library.refuse(derivatives.missing_pair(op, "Tensor"), [])
    if has_aux is not False and not is_pair:
        return _unknown_like(returned), _unknown_like(returned)
    loss, aux = returned if is_pair else (returned, None)
    if trees.is_tensor(loss := operand(loss)):
        library.apply(_check_loss, [op, loss])
    elif loss is None or loss is UNKNOWN_FLOAT or isinstance(loss, float):
        kind = "NoneType" if loss is None else "float"
        library.refuse(derivatives.not_a_tensor(f"{op}: the function's result", kind), [])
    elif type(loss) is Unknown:  # the run time sees to it that it is a scalar
        loss = provenance.as_tensor(loss.derived()).options[0]
    return settled(loss), aux


def _check_loss(op: str, loss: Value) -> None:
    shapes.scalar(op, loss._spec.shape)
    dtypes.differentiable(op, loss._spec.dtype, "result")


def _check_float(op: str, x: Value, what: str) -> None:
    dtypes.variable(op, x._spec.dtype, what)


def _check_argument(op: str, tree: Any, name: str, takes_modules: bool = False) -> None:
    def check(x: Any, path: str) -> Any:
        if isinstance(x, Value):
            library.apply(_check_float, [op, x, path])
        elif isinstance(x, Module) and not takes_modules:
            library.refuse(derivatives.unexpected_module(op, path), [])
        return x

    if type(tree) is Array and tree.shape:
        library.refuse(derivatives.not_a_tensor(op, "ndarray"), [])
    if trees.is_certain(tree):
        trees.tree_map(check, tree, name)


def _entered(op: str, f: Callable[[Any], Any], tree: Any, remembers: bool = True) -> Any:
    """What `f` returns for the tree, whose tensors reach it traced."""
    pullback, node = Pullback(op), run.node

    def variable(x: Any) -> Any:
        return provenance.remember(pullback.variable(x), provenance.of(x))

    with pullback.running(remembers):
        traced = trees.map_tensors(variable, tree)
        result = settled(f(traced))
    run.node = node
    return result


def _unknown_like(x: Any) -> Unknown:
    return Unknown(x.cause) if type(x) is Unknown else run.unknown()


def _on_unknown_tapes(tree: Any) -> Any:
    return trees.map_tensors(_constant_like, tree)


def _constant_like(x: Value) -> Any:
    known = Provenance(run.site, provenance.of(x).defaults, TapeDoubt.TRACED)
    return provenance.remember(abstract_tensor(x._spec), known)


def _gradient_like(tree: Any) -> Any:
    def of(x: Any, path: str) -> Any:
        if isinstance(x, Module):
            return _of_module(x)
        if trees.is_tensor(x):
            return _on_unknown_tapes(x)
        return _unknown_like(x) if type(x) is Unknown and not x.is_data else x

    return trees.tree_map(of, tree)


def _of_module(module: Module) -> Any:
    grads = Gradients()
    for _, x in members(module)[0]:
        if isinstance(x, Parameter):
            grads._store.put(variable_of(x), _constant_like(x))
    return provenance.remember(grads, Provenance(run.site, tape_doubt=TapeDoubt.TRACED))


for _transform in (grad, value_and_grad):
    models(_transform)(functools.partial(_gradient_function, _transform))


def _jacobian(op: str, f: Any) -> Model:
    def function(first: Any, /, *args: Any, **kwargs: Any) -> Any:
        _check_argument(op, operand(first), "first argument")
        out = _entered(op, lambda x: call(f, [x, *args], kwargs), first)

        def rows(y: Any, path: str) -> Any:
            if not trees.is_tensor(y):
                return _unknown_like(y) if isinstance(y, Opaque | Gradients) else y
            return trees.tree_map(functools.partial(block, y), first)

        def block(y: Any, x: Any, path: str) -> Any:
            if not trees.is_tensor(x):
                return _unknown_like(x) if type(x) is Unknown and not x.is_data else x
            return trees.doubted(library.apply(_block, [op, y, x]))

        return trees.tree_map(rows, out)

    return Model(function)


def _block(op: str, out: Value, x: Value) -> Any:
    _check_float(op, out, "result")
    return abstract_tensor(x._spec.with_shape((*out._spec.shape, *x._spec.shape)))


models(jacobian)(lambda f: _jacobian("jacobian", f))
models(hessian)(lambda f: _jacobian("hessian", _jacobian("hessian", f)))


@models(vjp)
def _vjp(f: Any, *primals: Any) -> Any:
    _check_argument("vjp", primals, "primals")
    out = _on_unknown_tapes(_entered("vjp", lambda given: call(f, given), primals))

    def pullback(cotangent: Any) -> Any:
        _check_direction("vjp", "cotangent", out, cotangent)
        return Parts(_gradient_like(primals))

    return Parts((out, Model(pullback)))


@models(jvp)
def _jvp(f: Any, primals: Any, tangents: Any) -> Any:
    primals, tangents, node = settled(primals), settled(tangents), run.node
    for name, given in (("primals", primals), ("tangents", tangents)):
        if trees.is_tensor(given):
            library.refuse(derivatives.not_a_tuple(name, "Tensor"), [])
    if not isinstance(primals, tuple | list):
        return Parts((_unknown_like(primals), _unknown_like(primals)))
    if isinstance(tangents, tuple | list):
        varying = derivatives.varying(
            primals, (x is None or isinstance(x, Opaque) for x in tangents)
        )
        _check_argument("jvp", varying, "primals")
        _check_direction("jvp", "tangents", varying, tangents)
    # A primal takes on what its tangent has to do with the tape.
    statuses = (x._status for x in trees.parts(tangents) if isinstance(x, Value))
    is_plain = trees.is_exact(tangents) and not any(x.needs_grad or x.has_origin for x in statuses)
    is_plain &= context.grad_mode.is_enabled
    out = call(f, primals if is_plain else trees.doubted(primals))
    run.node = node
    return Parts((out, _gradient_like(out)))


def _check_direction(op: str, name: str, tree: Any, direction: Any) -> None:
    """A tangent or a cotangent must be like its tree."""
    trees.check_like(op, tree, direction, name)
    given: dict[str, Any] = {}

    def check(x: Any, path: str) -> Any:
        if trees.is_tensor(x) and trees.is_tensor(given.get(path)):
            library.apply(_check_alike, [f"{op}: {path}", x, given[path]])
        return x

    if all(map(_has_sure_paths, (tree, direction))):
        trees.tree_map(lambda x, path: given.setdefault(path, x), direction, name)
        trees.tree_map(check, tree, name)


def _has_sure_paths(tree: Any) -> bool:
    return trees.is_certain(tree) and all(map(trees.is_complete, trees.parts(tree)))


def _check_alike(what: str, x: Value, direction: Value) -> None:
    if x._spec.is_float:
        same_type(what, direction._spec, x._spec)
