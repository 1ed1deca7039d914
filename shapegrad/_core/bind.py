"""`bind`, the one point through which every operation passes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from types import EllipsisType, NoneType
from typing import TYPE_CHECKING, Any, Protocol, cast

from shapegrad._backends import cpu
from shapegrad._backends.backend import Array, Static
from shapegrad._core import batching, evaluation
from shapegrad._core.batched import Batched
from shapegrad._core.context import Context, Interpreter, context
from shapegrad._core.host import HostAction, apply, uninterrupted
from shapegrad._core.origins import origin_of, result_status
from shapegrad._core.primitive import Call, Primitive
from shapegrad._core.record import add_gradients, record
from shapegrad._core.status import DATA, NEEDS_GRAD, PLAIN
from shapegrad._core.storage import Indirect
from shapegrad._core.tape import Node, tick
from shapegrad._core.value import Value, Variable, new_tensor

if TYPE_CHECKING:
    from shapegrad._core.gradients import GradientStore
    from shapegrad._tensor.tensor import AnyTensor


def _bind(primitive: Primitive, /, *inputs: object, **params: object) -> Any:
    """Applies an operation to its inputs, which are tensors, numbers or `None`."""
    call = _cached_call(primitive, inputs, params)
    if call.may_use_bf16 and context.products_in_bf16:
        call = call.in_bf16
    return context.interpreter.process(call, inputs)


class Eager(Interpreter):
    """The outermost interpreter: it runs the kernels, and records on the tape."""

    def process(self, call: Call, inputs: Sequence[Any]) -> Any:
        mode, seen, primitive = context.grad_mode, PLAIN, call.primitive
        # The union of the inputs' statuses decides the outputs', and so whether to record.
        for x in inputs:
            if isinstance(x, Value):
                seen |= x._status
        statuses = [
            DATA
            if primitive.makes_data
            else result_status(mode, call.name, seen, has_gradient, inputs)
            for has_gradient in call.has_gradient
        ]
        is_recorded = mode.is_enabled and any(x.is_taped or x.needs_grad for x in statuses)
        if is_recorded and call.is_composite and call.decomposition:
            return call.decomposition.apply(inputs)

        arrays = batching.evaluate(call, inputs)
        outputs = tuple(map(new_tensor, arrays, call.outputs, statuses))
        for out in outputs if primitive.is_view else ():
            evaluation.mark_view(out, inputs[0])
        for out in outputs:
            if out._status.has_origin:
                out._origin = origin_of(inputs, out._status)
        if is_recorded:
            record(call, inputs, outputs)
        return outputs[0] if call.is_single else outputs

    def evaluate(self, call: Call, inputs: Sequence[Any]) -> Sequence[Array]:
        return evaluation.evaluate(call, inputs)

    def differentiate(self, node: Node, grads: GradientStore) -> None:
        assert node.backward is not None
        node.backward(grads)

    def on_host(self, action: HostAction) -> Any:
        numbers, writes = action()
        apply(writes)
        return numbers

    def atomically(self, action: HostAction, work: Callable[[Any], None]) -> None:
        numbers, writes = action()

        def finish() -> None:
            apply(writes)
            work(numbers)

        uninterrupted(finish)

    def call_user(self, name: str, function: Callable[..., Any], *args: object) -> Any:
        return function(*args)

    def add_constant(self, array: Array) -> None: ...
    def depend_on(self, state: object, *names: str) -> None: ...
    def refuse_capture(self, op: str, cause: str) -> None: ...
    def check_readable(self, op: str, x: Value) -> None: ...
    def size_from_values(self, op: str, x: Value) -> Any: ...

    def allows_replay(self) -> bool:
        return True


EAGER = Context.interpreter = Eager()

MAX_CALLS = 8192  # the cache starts afresh when it has this many
_calls: dict[object, Call] = {}


def _cached_call(primitive: Primitive, inputs: Sequence[Any], params: dict[str, Any]) -> Call:
    """The checked call for inputs of these shapes, dtypes and devices, made once for each."""
    specs = [x._spec if isinstance(x, Value) else type(x) for x in inputs]
    try:
        key = primitive, *specs, *params, _key(tuple(params.values()))
    except TypeError:  # a parameter has no key, so the call is not cached
        return Call(primitive, inputs, params)
    call = _calls.get(key) or Call(primitive, inputs, params)
    if len(_calls) == MAX_CALLS:
        _calls.clear()
    return _calls.setdefault(key, call) if call.is_cacheable else call


def _key(x: Any) -> object:
    """Equal only for parameters that mean the same: `1` is not `True`, nor `0.0` `-0.0`."""
    if isinstance(x, tuple | list | slice):
        return type(x), *map(_key, (x.start, x.stop, x.step) if isinstance(x, slice) else x)
    if isinstance(x, int | float | str):
        return type(x), repr(x)
    if isinstance(x, type | Static | NoneType | EllipsisType):
        return x
    raise TypeError


def use_tensor_class(cls: type[Value]) -> None:
    """`Tensor` is built on the operations, so it tells them its class once it exists."""
    Value._tensor_class = cls
    if cpu.IS_NATIVE:
        cpu.native.configure_bind(
            {"tensor_class": cls, "value_class": Value, "static_class": Static, "call_class": Call}
            | {"context": context, "eager": EAGER, "tick": tick, "data": DATA, "record": record}
            | {"evaluation": evaluation, "max_calls": MAX_CALLS, "add_gradients": add_gradients}
            | {"node_class": Node, "variable_class": Variable, "needs_grad": NEEDS_GRAD}
            | {"origin_of": origin_of, "batched_class": Batched, "indirect_class": Indirect}
        )


class _Bind(Protocol):
    def __call__(self, primitive: Primitive, /, *inputs: object, **params: object) -> AnyTensor: ...


class _BindSeveral(Protocol):
    def __call__(
        self, primitive: Primitive, /, *inputs: object, **params: object
    ) -> tuple[AnyTensor, ...]: ...


# The extension has `_bind`, `Eager.process` and the usual case of `record` as one function, in
# `native/python/bind.cpp`, for speed. A test holds the two to the same results.
bind: _Bind = cpu.native.bind if cpu.IS_NATIVE else _bind
bind_several = cast(_BindSeveral, bind)  # the same function, typed for a list of outputs
