"""The library's functions that read or make real data, or that take any number of tensors."""

import functools
from typing import Any

import numpy as np

from shapegrad._backends import devices
from shapegrad._backends.backend import ANY_DEVICE, DTYPES, Backend
from shapegrad._core.tracing import check_leaves_nothing
from shapegrad._core.value import Value
from shapegrad._follow import (
    arrays,
    hidden_sizes,
    indices,
    library,
    operators,
    provenance,
    sequences,
)
from shapegrad._follow.calls import models
from shapegrad._follow.conditions import check_single, maybe
from shapegrad._follow.findings import AFTER_MISTAKE
from shapegrad._follow.joins import options_of, settled
from shapegrad._follow.models.array_methods import to_list
from shapegrad._follow.models.numbers import any_int
from shapegrad._follow.provenance import TapeDoubt
from shapegrad._follow.state import run
from shapegrad._follow.values import (
    Array,
    Doubt,
    Either,
    Several,
    Unknown,
    count_of,
    is_whole,
)
from shapegrad._ops import arguments, create, exchange, join, random
from shapegrad._rules import dtypes, shapes
from shapegrad._rules.symbols import UNKNOWN_FLOAT, Symbolic
from shapegrad._tensor.tensor import Tensor
from shapegrad._types import dims

_CUDA = devices.device_of(Backend("Cuda", None, np.asarray, {}))  # the real one would load CuPy

models(devices.Cuda)(lambda: _CUDA)
models(random.Rng)(lambda seed: random.Rng(0))
models(random.seed)(lambda n: None)
for _size, _name in (
    (dims.Add, "add"),
    (dims.Sub, "sub"),
    (dims.Mul, "mul"),
    (dims.Div, "floordiv"),
):
    models(_size)(functools.partial(operators.binary, _name))


@models(devices.device)
def _device(name: Any) -> Any:
    if not isinstance(name, str):
        return devices.device_of(ANY_DEVICE)
    return _CUDA if name.lower() == "cuda" else library.apply(devices.device, [name])


@models(create.tensor)
def _tensor(data: Any, shape: Any = None, dtype: Any = None, device: Any = None) -> Any:
    def in_one_case(data: Any, dtype: Any, device: Any) -> Any:
        found = arrays.as_array(data)
        is_float = found.dtype is not None and found.dtype.kind in "fc"
        if dtype is None:
            dtype = DTYPES.get(found.dtype, dtypes.DType)
            if is_float and not isinstance(data, Array | Value):  # Python's numbers
                dtype = dtypes.c64 if dtype is dtypes.c128 else dtypes.f32
        empty = library.apply(create.zeros, [(), dtype, device])  # which checks those two
        if not isinstance(empty, Value):
            return empty
        made = indices.tensor_of(found, empty._spec.dtype, empty._spec.backend)
        return library.annotate(made, source=run.site)

    made = library.over_cases(in_one_case, settled(data), dtype, device)
    return made if shape is None else _realize(made, shape)


models(exchange.from_dlpack)(lambda x, **settings: _tensor(x))


@models(Tensor.realize)
def _realize(x: Any, shape: Any) -> Any:
    """Data whose shape was unknown has this one from here on."""
    x, shape = settled(x), (shape,) if isinstance(shape, int | Symbolic) else shape
    if (
        type(x) is Either
        and x.fork.doubt is Doubt.RANK
        and isinstance(shape, tuple)
        and is_whole(shape)
    ):
        fitting = [
            y for y in options_of(x) if isinstance(y, Value) and len(y._spec.shape) == len(shape)
        ]
        x = fitting[0] if len(fitting) == 1 else x
    realized = library.apply(_realized, [x, shape])
    if isinstance(realized, Value):  # the shape is stated, so this line counts as checked
        run.report.operations[run.site] = set()
        hidden_sizes.mark_stated(realized._spec.shape)
    return realized


def _realized(x: Value, shape: tuple[int, ...]) -> Any:
    checked = Tensor.realize(x, shape)  # type: ignore[arg-type]
    return provenance.with_spec(checked, x._spec.with_shape(arguments.sizes("realize", shape)))


@models(Tensor.item)
def _item(x: Any) -> Any:
    def number(x: Any) -> Any:
        check_single("item", x)
        if issubclass(x.dtype, dtypes.Float | dtypes.Int):
            return UNKNOWN_FLOAT if issubclass(x.dtype, dtypes.Float) else any_int()
        return maybe() if x.dtype is dtypes.bool_ else run.unknown(is_data=True)

    return library.over_cases(number, x)


def _untraced(x: Value) -> Value:
    check_leaves_nothing("numpy", x)
    return x


models(Tensor.numpy)(lambda x: arrays.as_array(library.apply(_untraced, [x])))
models(Tensor.tolist)(lambda x: to_list(arrays.as_array(x)))


def _joining(function: Any, tensors: Any, /, axis: Any = 0) -> Any:
    tensors = settled(tensors)
    if type(tensors) is Either:
        return library.over_cases(lambda x: _joining(function, x, axis), tensors)
    if isinstance(tensors, Value):
        return library.apply(function, [tensors, axis])
    found = sequences.listed(tensors)
    if not found and run.report.findings:  # a mistake has ended the turns that would fill it
        return Unknown(AFTER_MISTAKE)
    if is_whole(found) and len(found) <= 64:
        return library.apply(function, [found, axis])
    examples = [x.item if type(x) is Several else x for x in found]
    examples = [provenance.as_tensor(x) if type(x) is Unknown else x for x in examples]
    counts = [x.count if type(x) is Several else 1 for x in found]

    def joined(examples: list[Any], axis: Any) -> Any:
        sample = library.apply(function, [examples, axis])
        if not isinstance(sample, Value):
            return sample
        place = shapes.axis_index("", sample._spec.shape, axis)
        size = count_of(found)
        if function is join.concat:
            sizes = [x._spec.shape[place] for x in examples]
            are_known = all(isinstance(size, int) for size in sizes)
            size = (
                sum(a * b for a, b in zip(sizes, counts, strict=True)) if are_known else any_int()
            )
        shape = shapes.resized(sample._spec.shape, place, size)
        whole = provenance.with_spec(sample, sample._spec.with_shape(shape))
        if not is_whole(found):
            provenance.doubt_tape(whole, TapeDoubt.OPERATIONS)
        return whole

    return library.over_cases(joined, examples, axis)


models(join.concat)(functools.partial(_joining, join.concat))
models(join.stack)(functools.partial(_joining, join.stack))


@models(join.pad)
def _pad(x: Any, /, pad_width: Any, mode: Any = "constant", **settings: Any) -> Any:
    """Every mode gives one shape, and the others would make real arrays of indices."""
    return library.apply(join.pad, [x, pad_width], settings)
