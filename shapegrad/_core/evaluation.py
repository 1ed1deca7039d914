"""Computing the data of an operation's outputs."""

from collections.abc import Sequence
from typing import Any

from shapegrad._backends.backend import SAME, Array, Backend, check_memory
from shapegrad._core.batched import whole_array
from shapegrad._core.context import context
from shapegrad._core.numbers import as_scalar_array
from shapegrad._core.primitive import Call
from shapegrad._core.status import DATA, NO_GRAD
from shapegrad._core.storage import Indirect, Narrow, Unset, held_array
from shapegrad._core.value import Value, new_tensor
from shapegrad._rules.dtypes import f32
from shapegrad._rules.errors import CompileError


class Placeholder:
    """Stands for the data of a tensor that has none, in abstract evaluation and in a capture."""

    __slots__ = ("__weakref__",)

    def __getattr__(self, name: str) -> Any:
        raise no_data("tensor")


def no_data(op: str) -> CompileError:
    return CompileError(
        f"{op}: this tensor was made while a compiled function was being captured, and has no "
        "values outside that call or on another thread: return it from the function"
    )


def evaluate(call: Call, inputs: Sequence[Any]) -> Sequence[Array]:
    """Computes the outputs' arrays by the operation's kernels, or else by its decomposition."""
    for x in inputs:
        if isinstance(x, Value) and isinstance(x._array, Indirect):
            return _evaluate_indirect(call, inputs)
    return _evaluate_arrays(call, inputs)


def _evaluate_indirect(call: Call, inputs: Sequence[Any]) -> Sequence[Array]:
    """A kernel that cannot read an input in 16 bits gets a wider copy of it."""
    given, is_view = list(inputs), call.primitive.is_view
    readable = call.kernel.reads_narrow if call.kernel else ()
    if 0 not in readable and call.outputs and call.outputs[0].dtype is not f32:
        readable = ()  # a native product reads 16 bits only as `f32`
    for position, x in enumerate(inputs):
        data = x._array if isinstance(x, Value) else None
        if type(data) is Unset:
            raise data.unreadable(call.name)
        if type(data) is Narrow and call.kernel is not SAME:
            # A view of a copy would not follow the parameter's writes.
            read = data.current if position in readable else data.widen if is_view else data.widened
            given[position] = new_tensor(read(), x._spec, DATA)
    results, first = _evaluate_arrays(call, given), inputs[0]
    if 0 not in readable or type(first._array) is not Narrow:
        return results
    return [_moved(x, first._array) for x in results]


def _moved(result: Array, source: Narrow) -> Array:
    """The data for what a kernel has taken from a narrow array: a view, or else a copy."""
    if result.dtype == source.dtype:
        return result
    if shares_memory(source.backend, result, source):
        return Narrow(result, source.dtype, source.backend, source.whole)
    return Narrow(result, source.dtype, source.backend).widened()


def shares_memory(backend: Backend, a: Array, b: Array) -> bool:
    if Unset in (type(a), type(b)):
        return False
    return bool(backend.xp.may_share_memory(held_array(a), held_array(b)))


def _evaluate_arrays(call: Call, inputs: Sequence[Any]) -> Sequence[Array]:
    result: Any = None
    if call.kernel or call.lowering:
        arrays = [x._array if isinstance(x, Value) else array_of(call, x) for x in inputs]
        if Placeholder in map(type, arrays):
            raise no_data(call.name)
        result = _run(call, arrays)
    if result is None and call.decomposition:
        return decompose(call, inputs)
    return (result,) if call.is_single else result if call.outputs else ()


def _run(call: Call, arrays: list[Any]) -> Any:
    if call.lowering:
        return call.lowering.apply(arrays, call.backend.run)
    if call.primitive.starred:
        count = len(call.primitive.input_names)
        arrays[count:] = [arrays[count:]]
    assert call.kernel is not None
    return call.backend.run(call.kernel, *arrays, *call.params.values())


def decompose(call: Call, inputs: Sequence[Any]) -> Sequence[Array]:
    """Computes an operation from simpler ones, in its precision. Those are not recorded, since the
    operation itself is."""
    assert call.decomposition is not None
    rule, pick, constants, _ = call.decomposition
    before = context.grad_mode, context.is_internal, context.products_in_bf16
    try:
        context.grad_mode, context.is_internal, context.products_in_bf16 = (
            NO_GRAD,
            True,
            call.uses_bf16,
        )
        result = rule(*pick((*inputs, None, None, *constants)))
    finally:
        context.grad_mode, context.is_internal, context.products_in_bf16 = before
    if call.is_single:
        return (result._array,)
    return [None if x is None else x._array for x in result or ()]  # a residual may be left out


def array_of(call: Call, number: Any) -> Array:
    """What a kernel is given for an input that is not a tensor."""
    if number is None or call.primitive.keeps_numbers:
        return number
    return as_scalar_array(call.name, number, call.number_spec)


def mark_view(out: Value, base: Value) -> None:
    """A view of a parameter or a buffer follows its writes, and so shares its version counter."""
    out._is_view = True
    if base._version is not None and (
        type(array := whole_array(out)) is Placeholder
        or shares_memory(base._spec.backend, array, whole_array(base))
    ):
        out._version = base._version


def explain_failure(call: Call, inputs: Sequence[Any], error: Exception) -> None:
    """The extension calls this when a kernel has raised, in case there is a clearer error."""
    if any(isinstance(x, Value) and type(x._array) is Placeholder for x in inputs):
        raise no_data(call.name) from None
    check_memory(call.kernel.name if call.kernel else call.name, error)
