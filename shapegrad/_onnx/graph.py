"""An ONNX graph as it is being built. It needs no `onnx` package: `writing.py` does."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from shapegrad._onnx.bounds import lower_bound
from shapegrad._onnx.guards import Guards
from shapegrad._onnx.kernel_types import computed_in
from shapegrad._onnx.sizes import REAL_OPERATORS, Dynamic, Real, is_dynamic, variable_of
from shapegrad._rules.symbols import Factor, Name

DType: TypeAlias = np.dtype[Any]
HostArray: TypeAlias = np.ndarray[Any, Any]

BOOL, I64, F32, F64 = map(np.dtype, ("bool", "int64", "float32", "float64"))


@dataclass
class Node:
    op: str
    inputs: list[str]
    outputs: list[str]
    attributes: dict[str, Any] = field(default_factory=dict)
    name: str = ""

    def reads(self) -> Iterator[str]:
        """Its inputs, and whatever the body of a loop uses."""
        yield from self.inputs
        if body := self.attributes.get("body"):
            yield from (name for node in body.nodes for name in node.reads())

    def redirect(self, names: Mapping[str, str]) -> None:
        """Makes it read other values in place of these."""
        self.inputs = [names.get(name, name) for name in self.inputs]
        for node in self.attributes["body"].nodes if "body" in self.attributes else ():
            node.redirect(names)


@dataclass
class Body:
    """The graph inside a `Loop`."""

    inputs: list[tuple[str, DType]]
    nodes: list[Node]
    outputs: list[tuple[str, DType]]


@dataclass(eq=False)
class Initializer:
    shape: tuple[int, ...]
    dtype: DType
    read: Callable[[], HostArray]  # it may copy, so weights are read one at a time, at the end
    state_name: str | None = None


def _operator(op: str, is_reflected: bool = False, dtype: DType | None = None) -> Any:
    def apply(self: Wire, other: Any) -> Any:
        operands = self.graph.promoted(self, other)
        return self.graph.add(op, *operands[:: -1 if is_reflected else 1], dtype=dtype)

    return apply


def _logical(op: str) -> Any:
    return lambda self, other: self.graph.add(
        op if self.dtype == BOOL else f"Bitwise{op}", self, other
    )


class Wire:
    """A value in the graph. Its operators add nodes, and follow NumPy's."""

    __array_ufunc__ = None  # a NumPy scalar on the left leaves the operation to us

    def __init__(self, graph: Graph, name: str, dtype: DType) -> None:
        self.graph, self.name, self.dtype = graph, name, dtype

    __add__, __radd__ = _operator("Add"), _operator("Add", True)
    __sub__, __rsub__ = _operator("Sub"), _operator("Sub", True)
    __mul__, __rmul__ = _operator("Mul"), _operator("Mul", True)
    __truediv__, __rtruediv__ = _operator("Div"), _operator("Div", True)  # ints round toward zero
    __pow__, __rpow__ = _operator("Pow"), _operator("Pow", True)
    __mod__, __matmul__ = _operator("Mod"), _operator("MatMul")  # `%` is for ints
    __lt__, __le__ = _operator("Less", dtype=BOOL), _operator("LessOrEqual", dtype=BOOL)
    __gt__, __ge__ = _operator("Greater", dtype=BOOL), _operator("GreaterOrEqual", dtype=BOOL)
    __eq__ = _operator("Equal", dtype=BOOL)
    __and__, __or__, __xor__ = _logical("And"), _logical("Or"), _logical("Xor")

    def __ne__(self, other: object) -> Any:
        return ~(self == other)

    def __floordiv__(self, other: Any) -> Any:
        """For ints."""
        quotient, rest = self / other, self % other
        return quotient - (quotient * other + rest != self).astype(self.dtype)

    def __neg__(self) -> Any:
        return self.apply("Neg")

    def __invert__(self) -> Any:
        return self.apply("Not" if self.dtype == BOOL else "BitwiseNot")

    def __bool__(self) -> bool:
        raise TypeError("a value in the graph is not known while the graph is built")

    @property
    def is_float(self) -> bool:
        return self.dtype.kind not in "biu"

    def apply(self, op: str, *others: Any, **attributes: Any) -> Any:
        return self.graph.add(op, self, *others, **attributes)

    def astype(self, dtype: Any) -> Any:
        dtype = np.dtype(dtype)
        return self if dtype == self.dtype else self.apply("Cast", dtype=dtype, to=dtype)


class Complex(NamedTuple):
    """ONNX Runtime has no complex tensors, so each is two real ones."""

    real: Any
    imag: Any


class Graph:
    def __init__(self, guards: Guards) -> None:
        self.guards = guards
        self.nodes: list[Node] = []
        self.initializers: dict[str, Initializer] = {}
        self.narrowed: set[str] = set()  # the `f64` values that are computed in `f32`
        self.linear_layers: dict[str, tuple[Any, Any, Any]] = {}  # the inputs, by the result's name
        self.draws: list[str] = []  # the names of the values that stand for places in a stream
        self._numbers = itertools.count()
        self._made: dict[object, Node] = {}  # for common subexpressions
        self._producers: dict[str, Node] = {}
        self._small_constants: dict[object, Wire] = {}

    def wire(self, hint: str, dtype: DType) -> Wire:
        """The names of inputs and of state are chosen apart from these, which start with `/`."""
        return Wire(self, f"/{hint}_{next(self._numbers)}", dtype)

    def producer(self, x: Wire) -> Node | None:
        return self._producers.get(x.name)

    def name_node(self, output: Wire, name: str) -> None:
        self._producers[output.name].name = name

    def start_afresh(self) -> list[Node]:
        """Takes out the nodes so far, so that the next ones can come before them."""
        nodes, self.nodes, self._made = self.nodes, [], {}
        return nodes

    def initializer(self, initializer: Initializer) -> Wire:
        wire = self.wire("constant", initializer.dtype)
        self.initializers[wire.name] = initializer
        return wire

    def constant(self, value: Any, dtype: Any = None) -> Any:
        """An array or a number, which may be a dynamic one."""
        if isinstance(value, Wire | Dynamic):
            wire = value if isinstance(value, Wire) else self.computed(value)
            return wire.astype(dtype or wire.dtype)
        with np.errstate(over="ignore"):
            array = np.array(value, dtype)
        key = array.dtype, array.shape, array.tobytes()
        if key not in self._small_constants:
            stored = Initializer(array.shape, array.dtype, lambda: array)
            self._small_constants[key] = self.initializer(stored)
        return self._small_constants[key]

    def scalar_value(self, x: Wire) -> Any:
        """The number that it holds, if it is a constant without axes. Otherwise `None`."""
        stored = self.initializers.get(x.name)
        is_known = stored and not stored.shape and stored.state_name is None
        return stored.read().item() if stored and is_known else None

    def vector(self, sizes: Sequence[Any]) -> Any:
        """Ints, such as a shape, as the `i64` input of an operator."""
        if not any(isinstance(x, Wire | Dynamic) for x in sizes):
            return self.constant(sizes, I64)
        parts = [
            self.add("Unsqueeze", self.constant(x, I64), [0])
            if isinstance(x, Wire | Dynamic)
            else self.constant([x], I64)
            for x in sizes
        ]
        return self.add("Concat", *parts, axis=0) if len(parts) > 1 else parts[0]

    def promoted(self, *operands: Any) -> list[Any]:
        """Wires of one dtype. A number takes that of the wires."""
        dtypes = [x.dtype for x in operands if isinstance(x, Wire)] or [F64]
        dtype = functools.reduce(np.promote_types, dtypes)
        return [self.constant(x, dtype) for x in operands]

    def add(self, op: str, *inputs: Any, dtype: DType | None = None, **attributes: Any) -> Any:
        return self.add_several(op, inputs, [dtype], attributes)[0]

    def add_several(
        self,
        op: str,
        inputs: Sequence[Any],
        dtypes: Sequence[DType | None],
        attributes: dict[str, Any],
    ) -> list[Any]:
        """The outputs of a node. A dtype of `None` is that of the node's data.

        An input is a wire, a number of the data's dtype, a sequence of ints, or `None`.
        """
        if is_dynamic([*attributes.values()]):
            self.guards.refuse(_first_dynamic(attributes.values()), f"{op} needs a fixed setting")
        start = int(op == "Where")
        own = inputs[start].dtype if isinstance(inputs[start], Wire) else I64
        used = computed_in(op, own)

        def converted(position: int, x: Any) -> str:
            if x is None or isinstance(x, tuple | list):
                return "" if x is None else str(self.vector(x).name)
            is_data = not isinstance(x, Wire) or (x.dtype == own and position >= start)
            return str((self.constant(x, used) if is_data else x).name)

        names = [*itertools.starmap(converted, enumerate(inputs))]
        key = op, *names, repr(attributes), len(dtypes)
        if key not in self._made:
            outputs = [self.wire(op, used).name for _ in dtypes]
            self._made[key] = self.append(Node(op, names, outputs, attributes))
            self.narrowed.update(outputs if (own, used) == (F64, F32) else ())
        pairs = zip(self._made[key].outputs, dtypes, strict=True)
        return [
            Wire(self, x, kind) if kind else Wire(self, x, used).astype(own) for x, kind in pairs
        ]

    def append(self, node: Node) -> Node:
        self.nodes.append(node)
        self._producers |= dict.fromkeys(node.outputs, node)
        return node

    def loop(
        self, condition: Callable[..., Wire], step: Callable[..., Sequence[Wire]], *state: Wire
    ) -> list[Any]:
        """`while condition(*state): state = step(*state)`."""
        first = condition(*state)
        outer = self.nodes, self._made
        self.nodes, self._made = [], dict(self._made)
        given = [self.wire("carried", x) for x in (I64, BOOL, *(x.dtype for x in state))]
        after = step(*given[2:])
        results = [self.wire("result", x.dtype) for x in (first, *after)]
        for x, result in zip((condition(*after), *after), results, strict=True):
            self.append(Node("Identity", [x.name], [result.name]))
        inputs, outputs = ([(x.name, x.dtype) for x in wires] for wires in (given, results))
        body = Body(inputs, needed(self.nodes, [x.name for x in results]), outputs)
        self.nodes, self._made = outer
        finals = [self.wire("Loop", x.dtype) for x in state]
        names = ["", first.name, *(x.name for x in state)]
        self.append(Node("Loop", names, [x.name for x in finals], {"body": body}))
        return finals

    def computed(self, number: Any) -> Any:
        """A dynamic number, from the shapes of the inputs."""
        if isinstance(number, Real):
            return REAL_OPERATORS[number.symbol](*(self.constant(x, F64) for x in number.operands))
        terms = []
        for scale, factors in number.terms:
            parts = [*map(self._factor, factors), *[scale] * (scale != 1 or not factors)]
            terms.append(functools.reduce(lambda a, b: a * b, parts))
        return functools.reduce(lambda a, b: a + b, terms)

    def _factor(self, factor: Factor) -> Any:
        if not isinstance(factor, Name):
            parts = factor.dividend, factor.divisor
            a, b = (self.constant(x, I64) for x in parts)
            is_positive = all(lower_bound(x, lambda _: (0, math.inf)) >= 0 for x in parts)
            return a / b if is_positive else a // b
        variable = variable_of(factor)
        if variable.kind == "axis":
            name, dtype, axis = variable.source
            return self.add("Shape", Wire(self, name, dtype), dtype=I64).apply("Gather", axis)
        if variable.kind == "count":
            return Wire(self, variable.source, I64)
        source = self.constant(variable.source)
        return (
            source.apply("Floor").astype(I64)
            if variable.kind == "floor"
            else source.apply("Max", 0)
        )


def _first_dynamic(values: Iterable[Any]) -> Any:
    found = next(filter(is_dynamic, values))
    return found if isinstance(found, Dynamic) else _first_dynamic(found)


def needed(nodes: Sequence[Node], results: Iterable[str]) -> list[Node]:
    """The nodes that the results depend on."""
    wanted, kept = set(results), []
    for node in reversed(nodes):
        if not wanted.isdisjoint(node.outputs):
            kept.append(node)
            wanted.update(node.reads())
    return kept[::-1]
