"""The interpreter that turns each operation that `bind` is given into nodes of the graph."""

from __future__ import annotations

import functools
import weakref
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

from shapegrad._backends.backend import ARRAY_DTYPES, SAME, Array
from shapegrad._core import evaluation
from shapegrad._core.abstract import Abstract
from shapegrad._core.bind import EAGER
from shapegrad._core.context import changed
from shapegrad._core.evaluation import Placeholder
from shapegrad._core.host import HostAction, apply
from shapegrad._core.memory import to_host
from shapegrad._core.primitive import Call
from shapegrad._core.spec import TensorSpec
from shapegrad._core.value import Value, view
from shapegrad._onnx import forms
from shapegrad._onnx.graph import Complex, Graph, Initializer, Wire
from shapegrad._onnx.shaping import full
from shapegrad._onnx.sizes import Dynamic, is_dynamic
from shapegrad._ops.random import Rng
from shapegrad._rules import dtypes
from shapegrad._rules.errors import users_line
from shapegrad._rules.symbols import Unknown

_MAX_FOLDED_BYTES = 1 << 16  # a larger mask or fill is smaller as the nodes that make it


@dataclass
class _Entry:
    """What is known of one tensor's data."""

    wire: Wire | Complex
    data: weakref.ref[Array]
    is_constant: bool = False  # its wire is an initializer, and not one of the model's state
    is_current: bool = True  # false once the graph has added to it, but not to its real array


class Tracer(Abstract):
    """What depends on the inputs has no data. All else is computed for real too, so that Python
    may read it, and so that a cache that the function fills holds tensors that work afterwards."""

    def __init__(self, graph: Graph, state_names: Mapping[int, str]) -> None:
        self.graph, self._state_names = graph, state_names  # by the id of the data
        self._entries: dict[int, _Entry] = {}  # by the id of living data
        self._own_streams: list[Rng] = []

    def add_input(self, wire: Wire) -> Placeholder:
        self._note(data := Placeholder(), wire)
        return data

    def has_read(self, x: Value) -> bool:
        return id(x._array) in self._entries

    def wire_of(self, x: Value) -> Any:
        data = x._array
        if id(data) not in self._entries:
            if type(data) is Placeholder:
                self.graph.guards.fail(
                    f"a tensor that an earlier trace left behind has no values{users_line()}: do "
                    "not keep what depends on the inputs in a global variable or a cache"
                )
            self._note(data, self._stored(x), is_constant=not self._is_state(x))
        return self._entries[id(data)].wire

    def evaluate(self, call: Call, inputs: Sequence[Any]) -> Sequence[Array]:
        if call.kernel is SAME:
            return [inputs[0]._array]
        if call.primitive.writes_first or (call.kernel and call.kernel.writes):
            return self._update(call, inputs)
        if call.primitive.is_view and self._is_draw(inputs[0]):  # as `vmap` spreads it
            return [self.add_input(self.wire_of(inputs[0]))]
        if not call.outputs and call.lowering:
            self._refuse_writing(call.name)
        if not call.outputs:  # a check of values, which an ONNX model does not make
            return ()
        self._check_sizes(call, inputs)
        tensors = [x for x in inputs if isinstance(x, Value)]
        is_fixed = not is_dynamic(
            [*inputs, *call.params.values(), *(x.shape for x in call.outputs)]
        )
        is_known = is_fixed and all(map(self._has_values, tensors))
        if is_known and self._folds(call, tensors):
            return _computed(call, inputs)

        data = super().evaluate(call, inputs)  # which checks that the numbers fit
        wires = self._emit(call, inputs)
        if wires is None and call.decomposition:
            return evaluation.decompose(call, inputs)
        if wires is None:
            return _computed(call, inputs) if is_known else self._refuse(call)
        data = _computed(call, inputs) if is_known else data
        for array, wire in zip(data, wires, strict=False):  # a form may leave out a residual
            if array is not None:
                self._note(array, wire)
        return data

    def on_host(self, action: HostAction) -> Any:
        numbers, writes = action()
        streams = [owner for owner, _, _ in writes if isinstance(owner, Rng)]
        if any(name == "rng" for _, name, _ in writes):
            self.refuse_capture("seed", "the model cannot repeat the draws: seed outside it")
        if numbers is not None and not streams:
            self.refuse_capture(
                "a KVCache",
                "it keeps state between calls, and an ONNX model has none. Take the earlier keys "
                'and values as inputs, concat the new ones, attend with causal="end", and return '
                "them",
            )
        if writes and not streams:
            self._refuse_writing("assign")
        if numbers is None:
            self._own_streams += streams
            return None
        if streams and streams[0] in self._own_streams:  # so each call would draw the same
            apply(writes)
            return numbers
        draw = self.graph.wire("draw", numbers.dtype)
        self.graph.draws.append(draw.name)
        return self.add_input(draw)

    def atomically(self, action: HostAction, work: Callable[[Any], None]) -> None:
        self.refuse_capture(
            "an optimizer's step",
            "it changes a parameter, and an ONNX model has no state. Return the gradients",
        )

    def check_readable(self, op: str, x: Value) -> None:
        if not self._has_values(x):
            self.graph.guards.fail(
                f"{op}: a tensor's value is read in Python{users_line()}, so the model would hold "
                "only what happens for the example. Return the tensor, or choose with sg.where() "
                "in place of `if`"
            )

    def size_from_values(self, op: str, x: Value) -> Any:
        if self._has_values(x):
            return None
        count = forms.count_from_values(op, self.wire_of(x), x._spec.shape)
        return self.graph.guards.count(op, count.name)

    def refuse_capture(self, op: str, cause: str) -> NoReturn:
        cause = cause.replace("a replay", "an exported model")
        self.graph.guards.fail(f"{op} cannot be exported{users_line()}: {cause}")

    def _note(self, data: Array, wire: Wire | Complex, **facts: bool) -> None:
        forget = functools.partial(self._entries.pop, id(data))  # other data may get that id
        self._entries[id(data)] = _Entry(wire, weakref.ref(data, forget), **facts)

    def _is_state(self, x: Value) -> bool:
        return id(x._array) in self._state_names or x._version is not None

    def _is_draw(self, x: Value) -> bool:
        entry = self._entries.get(id(x._array))
        return entry is not None and getattr(entry.wire, "name", "") in self.graph.draws

    def _stored(self, x: Value) -> Wire | Complex:
        if x._spec.is_complex:
            return Complex(*(self.graph.constant(getattr(to_host(x), y)) for y in Complex._fields))
        name = self._state_names.get(id(x._array), "weight" if self._is_state(x) else None)
        read = functools.partial(to_host, x if name else view(x))
        dtype = ARRAY_DTYPES[x._spec.dtype]
        return self.graph.initializer(Initializer(x._spec.shape, dtype, read, name))

    def _has_values(self, x: Value) -> bool:
        entry = self._entries.get(id(x._array))
        is_real = x._array is not None and type(x._array) is not Placeholder
        return is_real and (entry is None or entry.is_current)

    def _folds(self, call: Call, tensors: Sequence[Value]) -> bool:
        """Whether to store the result as a constant. One that comes from weights is left to the
        runtime, so that the file holds each weight once, and under its own name."""
        for x in tensors:
            entry = self._entries.get(id(x._array))
            if self._is_state(x) if entry is None else not entry.is_constant:
                return False
        limit = max(_MAX_FOLDED_BYTES, sum(x._spec.nbytes for x in tensors))
        return sum(x.nbytes for x in call.outputs) <= limit

    def _emit(self, call: Call, inputs: Sequence[Any]) -> Sequence[Any] | None:
        if call.outputs and all(0 in x.shape for x in call.outputs):
            return [self._zeros(x) for x in call.outputs]
        if (form := forms.form_of(call)) is None:
            return None
        operands = [
            self.wire_of(x) if isinstance(x, Value) else self._number(call, x) for x in inputs
        ]
        if (result := form(self.graph, call, operands)) is None:
            return None
        wires = result if isinstance(result, list) else [result]
        return [
            _converted(x, spec) for x, spec in zip(wires, call.outputs or call.inputs, strict=False)
        ]

    def _zeros(self, spec: TensorSpec) -> Wire | Complex:
        zeros: Wire = full(self.graph, spec.shape, 0, ARRAY_DTYPES[dtypes.real_of(spec.dtype)])
        return Complex(zeros, zeros) if spec.is_complex else zeros

    def _number(self, call: Call, number: Any) -> Any:
        if number is None:
            return None
        if call.primitive.keeps_numbers and isinstance(number, int):
            return number
        spec = call.number_spec
        dtype = ARRAY_DTYPES[dtypes.real_of(spec.dtype)]
        if not spec.is_complex:
            return self.graph.constant(number, dtype)
        parts = (number, 0) if isinstance(number, Dynamic) else (number.real, number.imag)
        return Complex(*(self.graph.constant(x, dtype) for x in parts))

    def _update(self, call: Call, inputs: Sequence[Any]) -> Sequence[Array]:
        """A backward pass adds to a gradient in place. No other write has a form."""
        wires = None if self._is_state(inputs[0]) else self._emit(call, inputs)
        if wires is None:
            self._refuse_writing(call.name)
        self._note(inputs[0]._array, wires[0], is_current=False)
        return ()

    def _refuse_writing(self, op: str) -> NoReturn:
        self.refuse_capture(
            op,
            "it changes a parameter or a buffer, as a BatchNorm does in training mode, and an ONNX "
            "model has no state. Call eval() on the model, or return the new value",
        )

    def _check_sizes(self, call: Call, inputs: Sequence[Any]) -> None:
        if any(isinstance(size, Unknown) for x in call.outputs for size in x.shape):
            self.refuse_capture(
                call.name,
                "the shape of its result cannot be worked out from dynamic sizes. Leave the axes "
                "that it works along out of `dynamic`, and give it fixed settings",
            )

    def _refuse(self, call: Call) -> NoReturn:
        self.graph.guards.fail(
            f"{call.name} has no ONNX form{users_line()}: {forms.why_missing(call)}"
        )


def _computed(call: Call, inputs: Sequence[Any]) -> Sequence[Array]:
    with changed(interpreter=EAGER):
        return evaluation.evaluate(call, inputs)


def _converted(x: Any, spec: TensorSpec) -> Any:
    dtype = ARRAY_DTYPES[dtypes.real_of(spec.dtype)]
    return Complex(*(y.astype(dtype) for y in x)) if isinstance(x, Complex) else x.astype(dtype)
