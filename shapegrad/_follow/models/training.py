"""Gradients, optimizers and batches."""

import functools
from collections.abc import Callable
from typing import Any

from shapegrad import optim
from shapegrad._core.context import Scope
from shapegrad._core.gradients import PARAMETERS
from shapegrad._core.value import Value
from shapegrad._follow import (
    arrays,
    heap,
    library,
    loops,
    operators,
    provenance,
    sequences,
)
from shapegrad._follow.attributes import PROPERTIES
from shapegrad._follow.calls import Model, call, forget, models
from shapegrad._follow.findings import Cause
from shapegrad._follow.foreign import stands_for
from shapegrad._follow.joins import options_of, settled
from shapegrad._follow.models.numbers import any_int
from shapegrad._follow.stand_ins import first_unknown
from shapegrad._follow.state import run
from shapegrad._follow.values import (
    Array,
    Either,
    Parts,
    Several,
    Unknown,
    hidden_size,
    is_concrete,
    is_size,
)
from shapegrad._rules import dtypes, shapes, tapes
from shapegrad._rules.cases import Undecided
from shapegrad._rules.errors import ShapeError
from shapegrad._rules.symbols import UNKNOWN_FLOAT
from shapegrad._tensor import derivatives
from shapegrad._tensor.custom_op import custom_op
from shapegrad._tensor.gradients import Gradients
from shapegrad._tensor.tensor import Tensor
from shapegrad.nn._checkpoint import checkpoint
from shapegrad.nn._module import Module

stands_for("shapegrad.compile", "shapegrad.checked")(models(checkpoint)(lambda f: f))


@models(Scope.__call__)
def _in_scope(scope: Any, function: Any) -> Model:
    def decorated(*args: Any, **kwargs: Any) -> Any:
        with scope:
            return call(function, args, kwargs)

    return Model(decorated)


def _is_sure(x: Any) -> bool:
    return isinstance(x, Value) and not provenance.of(x).tape_doubt


def _is_spelled_out(x: Any) -> bool:
    """Whether it is known which tensors and modules these are."""
    if isinstance(x, tuple | list):
        return all(map(_is_spelled_out, x))
    return isinstance(x, Module | None) or _is_sure(x)


@models(Tensor.backward)
def _backward(loss: Any, wrt: Any = None, *, into: Any = None, **settings: Any) -> Any:
    def in_one_case(loss: Any) -> Any:
        if (
            _is_sure(loss)
            and _is_spelled_out(wrt)
            and isinstance(into, Gradients | None)
            and is_concrete(settings)
        ):
            return library.apply(
                Tensor.backward, [loss, wrt], {"into": into, **settings}, has_effects=True
            )
        library.apply(_check_loss, [loss])
        forget(into, run.cause(""))
        return run.unknown("these gradients are not followed")

    return library.over_cases(in_one_case, loss)


def _check_loss(loss: Value) -> None:
    tapes.traced("backward", loss._status.is_taped)
    shapes.scalar("backward", loss._spec.shape)
    dtypes.differentiable("backward", loss._spec.dtype)


@models(derivatives.gradient)
def _gradient(target: Any, sources: Any, **settings: Any) -> Any:
    if _is_sure(settled(target)) and _is_spelled_out(sources):
        return library.apply(derivatives.gradient, [target, sources], settings, has_effects=True)
    return library.unchecked(run.cause("the tape of this target is not known"))


def _callback(function: Any) -> Callable[..., Any]:
    """Wraps a user's function for the library. It gives up if a tensor's tape is not known."""

    def callback(*args: Any, **kwargs: Any) -> Any:
        result = settled(call(function, args, kwargs))
        if isinstance(result, Value | Unknown | Either) and not _is_sure(result):
            raise Undecided
        return result

    return callback


@models(custom_op)
def _custom_op(forward: Any, backward: Any, *, name: Any = None, reads: Any = "inputs") -> Model:
    name = name or getattr(forward, "name", "custom_op")
    operation = custom_op(_callback(forward), _callback(backward), name=name, reads=reads)
    return Model(lambda *args, **kwargs: library.apply(operation, args, kwargs, has_effects=True))


def _optimizer(cls: Any, params: Any, *args: Any, **settings: Any) -> Any:
    """Rates and the like decide no shape, so only `unused` is kept."""
    settings = {
        "unused": "error"
        if settings.get("unused", "error") == "error" and len(args) < 3
        else "skip"
    }
    params = sequences.listed(params) if isinstance(params, tuple | list) else params
    if first_unknown(params) is not None or (
        isinstance(params, list) and Several in map(type, params)
    ):
        return run.unknown("the parameters of this optimizer are not known")
    return library.apply(cls, [params], {} if cls is optim.Group else {"lr": 0.1, **settings})


for _cls in (getattr(optim, name) for name in optim.__all__):
    is_rule = isinstance(_cls, type) and issubclass(_cls, optim.Optimizer)
    if _cls is optim.Group or (is_rule and _cls is not optim.Optimizer):
        models(_cls)(functools.partial(_optimizer, _cls))
models(optim.cosine, optim.linear, optim.step_decay)(
    lambda *args, **kwargs: Model(lambda step: UNKNOWN_FLOAT)
)
PROPERTIES[optim.Optimizer, "lr"] = Model(lambda optimizer: UNKNOWN_FLOAT)
PROPERTIES[optim.Optimizer, "steps"] = Model(lambda optimizer: any_int())
PROPERTIES[Gradients, "stats"] = Model(
    lambda grads: run.unknown("stats are not followed", is_data=True)
)


@models(Gradients.items)
def _items(grads: Gradients) -> Any:
    if provenance.of(grads).tape_doubt:
        return run.unknown("it is not known which parameters have gradients")
    parameters = [x for x in map(PARAMETERS.get, sorted(grads._store.slots)) if x is not None]
    return heap.new([(x, library.apply(Gradients.__getitem__, [grads, x])) for x in parameters])


@models(Gradients.rows)
def _reached_rows(grads: Gradients, x: Any) -> Any:
    """The number of rows depends on values, so it is an unknown size."""
    grad = settled(library.apply(Gradients.__getitem__, [grads, x]))
    if not isinstance(grad, Value) or not grad._spec.shape:
        return run.unknown("these rows are not followed")
    count, spec = hidden_size(run.cause("the number of rows depends on values")), grad._spec
    indices = provenance.new_tensor((count,), dtypes.i64, spec.backend, provenance.of(grad))
    return Parts((indices, _rows(grad, count)))


@models(optim.Optimizer.step)
def _step(optimizer: Any, grads: Any) -> None:
    grads = settled(grads)
    if (
        isinstance(grads, Gradients)
        and not provenance.of(grads).tape_doubt
        and not run.doubts_freezing
        and not run.report.findings  # a mistake may have kept some gradients from being made
    ):
        library.apply(optim.Optimizer._matched, [optimizer, grads])


@models(optim.LBFGS.step)
def _step_with_closure(optimizer: Any, closure: Any) -> Any:
    """It calls the closure once, and then any number of times more."""
    result = settled(call(closure, (), {}))
    loops.for_each([Several(None, any_int())], lambda _: call(closure, (), {}))
    loss = settled(result[0]) if isinstance(result, tuple) and result else result
    if not isinstance(loss, Value):
        return run.unknown("the loss of this closure is not known")
    library.apply(_check_scalar, [loss])
    return library.apply(Tensor.detach, [loss])


def _check_scalar(loss: Value) -> None:
    shapes.scalar("LBFGS.step", loss._spec.shape)


@stands_for("shapegrad.data.batches")
def _batches(
    *given: Any, batch_size: Any, drop_last: Any = False, shard: Any = False, **order: Any
) -> Any:
    data = [
        x if operators.has_tensor(x) else arrays.as_array(x) for x in map(operators.operand, given)
    ]
    lengths = [sequences.length(x) for x in data]
    known = [n for n in lengths if isinstance(n, int)]
    if len(set(known)) > 1:
        shown = " and ".join(str(options_of(x)[0].shape) for x in data)
        library.refuse(
            ShapeError(f"batches: expected arrays with the same number of rows, got {shown}"), data
        )

    cause = next((x.cause for x in data if type(x) is Array), None)
    length = known[0] if known else None
    return epoch(
        lambda size: tuple(_rows(x, size) for x in data),
        length,
        batch_size,
        drop_last,
        shard,
        cause,
    )


def epoch(
    batch: Callable[[Any], Any],
    length: Any,
    batch_size: Any,
    drop_last: Any,
    shard: Any,
    cause: Cause | None = None,
) -> list[Any]:
    """The full batches, and then the short one. `batch` makes one from its size."""
    if (
        shard is not False
        or not isinstance(batch_size, int)
        or not isinstance(length, int)
        or not is_concrete(drop_last)
    ):
        is_full = drop_last is True and shard is False and is_size(batch_size)
        cause = cause or run.cause("the size of a batch is not known")
        return heap.new(
            [Several(batch(batch_size if is_full else hidden_size(cause)), sequences.any_index())]
        )
    full, rest = divmod(length, batch_size)
    found = [Several(batch(batch_size), full)] if full else []
    return heap.new(found + ([batch(rest)] if rest and not drop_last else []))


def _rows(x: Any, count: Any) -> Any:
    """A batch. Between them, batches take every row, so each has the range of the whole."""
    if type(x) is Array:
        shape = x.shape and (count, *x.shape[1:])
        return Array(shape, x.dtype, x.cause, None if shape else count, x.int_range, x.memory)
    if type(x) is Either:
        return Either(x.fork, {case: _rows(y, count) for case, y in x.options.items()})
    if not isinstance(x, Value) or not x._spec.shape:
        return x
    part = provenance.with_spec(
        x, x._spec.with_shape((int(count) if isinstance(count, int) else count, *x._spec.shape[1:]))
    )
    return library.annotate(part, source=run.site)
