"""An operation as an object, and one application of it."""

from __future__ import annotations

import copy
import functools
import inspect
from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from operator import itemgetter
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from shapegrad._backends.backend import Kernel, Static
from shapegrad._core.context import changed, context
from shapegrad._core.numbers import NUMBER_SPECS, scalar_dtype
from shapegrad._core.spec import TensorSpec
from shapegrad._core.value import Value, checked_tensor
from shapegrad._rules.cases import is_exploring
from shapegrad._rules.dtypes import bool_, complex_of, f32

Rule: TypeAlias = Callable[..., Any]  # a function that picks its arguments by name: see `Primitive`
Names: TypeAlias = tuple[str, ...]
Picker: TypeAlias = Callable[[tuple[Any, ...]], tuple[Any, ...]]
Outputs: TypeAlias = TensorSpec | list[TensorSpec]  # with a list, `bind` returns a tuple
Inferred: TypeAlias = Outputs | tuple[Outputs, dict[str, Any]]

_MAX_SIZES = 16  # for how many batch sizes a `Call` keeps its batched form


@dataclass(eq=False)
class Primitive:
    """One operation: its rules for shapes, for data and for gradients.

    `infer(op, x, ..., *, param, ...)` is the only statement of what the operation accepts. It takes
    the name to use in messages and a `TensorSpec` for each input, and raises or returns the
    outputs' specs. Beside those it may return the parameters in a checked, normal form. Its sizes
    may be symbolic, since the checker runs it too.

    Every other rule says what it needs by the names of its parameters: those of `infer`'s inputs,
    those of the normal parameters, `inputs` for all the inputs, and `call` for the `Call`. A `vjp`
    rule takes the output's gradient first, and may also name:

    - `out`: the first output, and `residual`: the last;
    - `outputs`: all of them, in a function that gives all the gradients at once;
    - `spec` and `position`: those of the input whose gradient it gives;
    - `before` and `after`: the inputs on either side of that one.

    The tape saves just what is named by the rules of the inputs that need a gradient.

    A `jvp` rule takes its input's tangent first, and may name the same things. A `batch` rule takes
    a `Batch` first. Where either is missing, or `batch` returns `None`, `decompose` serves.
    """

    name: str
    infer: Callable[..., Inferred]
    # It is given the inputs' arrays, any starred ones as one list, and then the parameters.
    kernel: Kernel | None = None
    # A rule for each input, or `None` for one without a gradient; the last serves all further
    # inputs. One function in place of the tuple returns the gradients of all inputs at once.
    vjp: Sequence[Rule | None] | Rule | None = None
    _: KW_ONLY
    # A rule for each input, as in `vjp`, that gives a term of the first output's tangent. One
    # function in their place takes a list of all the tangents, with `None` for zero, and may give
    # a list with the tangent of each output.
    jvp: Sequence[Rule | None] | Rule | None = None
    # Computes the outputs for all the examples of a `vmap` at once.
    batch: Rule | None = None
    defers: bool = False  # its `batch` rule may give a `Deferred`
    # A better way than summing the examples' own gradients for an input that they share. It takes
    # the levels to sum over and then the arguments of the `vjp`, and may decline with `None`.
    shared_vjp: Rule | None = None
    # In place of `kernel`, `lower(run, ...)` runs kernels itself, on the inputs' arrays.
    lower: Rule | None = None
    # The same result from other operations, for where no kernel takes the case. An operation
    # that has this and no `vjp` is recorded as those others.
    decompose: Rule | None = None
    optional: Sequence[str] = ()  # the inputs that may be `None`
    numbers: Sequence[str] = ()  # the inputs that may be Python numbers
    keeps_numbers: bool = False  # the kernel takes those as they are, and not as arrays
    residuals: int = 0  # how many of the last outputs only serve the `vjp`, and have no gradient
    is_view: bool = False  # the output may share the memory of the first input
    makes_data: bool = False  # the output is a constant, whatever the inputs are
    writes_first: bool = False  # it changes its first input, and has no outputs
    save: Callable[..., tuple[Any, ...]] | None = None  # what to save in place of the inputs
    may_use_bf16: bool = False  # it is built on products, which follow `matmul_precision`
    only_checks: bool = False  # see `checks`

    def __post_init__(self) -> None:
        code = self.infer.__code__
        self.input_names: tuple[str, ...] = code.co_varnames[1 : code.co_argcount]
        rest = code.co_varnames[code.co_argcount + code.co_kwonlyargcount :]
        self.starred: str = rest[0] if code.co_flags & inspect.CO_VARARGS else ""

    def checks(self) -> Primitive:
        """A primitive that makes the checks of this one, and has no outputs."""
        return replace(
            self, kernel=None, lower=None, decompose=None, may_use_bf16=False, only_checks=True
        )

    def input_spec(self, op: str, position: int, x: object) -> TensorSpec | None:
        if isinstance(x, Value):
            return x._spec
        name = self.input_names[position] if position < len(self.input_names) else self.starred
        if x is None and name in self.optional:
            return None
        if name in self.numbers:
            return NUMBER_SPECS[scalar_dtype(op, x)]
        return checked_tensor(op, x)._spec

    def input_vjp(self, call: Call, position: int) -> BoundRule | None:
        """A family of operations may override this, to add what its members share."""
        rules = self.vjp
        if rules is None:
            raise NotImplementedError(f"{self.name} has neither a vjp nor a decomposition")
        if callable(rules):
            return BoundRule.of(call, lambda gradients: gradients[position])
        rule = rules[min(position, len(rules) - 1)]
        return rule and BoundRule.of(call, rule, position)

    def input_jvp(self, call: Call, position: int) -> BoundRule | None:
        """A family of operations may override this too."""
        if self.jvp is None or callable(self.jvp):
            return None
        rule = self.jvp[min(position, len(self.jvp) - 1)]
        return rule and BoundRule.of(call, rule, position)

    def is_worth_recomputing(self, call: Call) -> bool:
        """Whether a later operation should compute the output again, in place of saving it."""
        return False

    def inputs_to_recompute(self, inputs: Sequence[Any]) -> Sequence[Any]:
        """What to recompute the output from. No later write to a parameter may change these."""
        return inputs


def linear(tangents: Sequence[Any], inputs: Sequence[Any], call: Call) -> Any:
    """The `jvp` of an operation that is linear in the only input that has a `vjp`."""
    given = [x if t is None else t for x, t in zip(inputs, tangents, strict=True)]
    return context.interpreter.process(call, given)


def multilinear(tangent: Any, before: Sequence[Any], after: Sequence[Any], call: Call) -> Any:
    """The `jvp` for an input in which the operation is linear, while the others stay fixed."""
    return context.interpreter.process(call, (*before, tangent, *after))


class BoundRule(NamedTuple):
    """A rule, and how to pick its arguments from the inputs and the output of one operation."""

    rule: Rule
    pick: Picker  # from `(*inputs, out, residual, *constants, outputs)`
    constants: tuple[Any, ...]
    reads_output: bool

    @classmethod
    def of(cls, call: Call, rule: Rule, position: int = 0, skipped: int = 1) -> BoundRule:
        count, code = len(call.inputs), rule.__code__
        wanted = code.co_varnames[skipped : code.co_argcount]
        pick = _picker(call.primitive, count, position, tuple(call.params), wanted)
        constants = call, call.inputs[position] if count else None, position, *call.params.values()
        return cls(rule, pick, constants, "out" in wanted or "residual" in wanted)

    def apply(self, inputs: Sequence[Any], *first: object, outputs: Sequence[Any] = (None,)) -> Any:
        values = *inputs, outputs[0], outputs[-1], *self.constants, outputs
        return self.rule(*first, *self.pick(values))


@functools.lru_cache(maxsize=1024)
def _picker(
    primitive: Primitive, count: int, position: int, params: Names, wanted: Names
) -> Picker:
    names, rest = primitive.input_names, ("out", "residual", "call", "spec", "position", *params)
    known: dict[str, int | slice] = {name: place for place, name in enumerate(names)}
    known |= {"before": slice(position), "after": slice(position + 1, count)}
    known |= {"inputs": slice(count), primitive.starred: slice(len(names), count)}
    known |= {name: place for place, name in enumerate((*rest, "outputs"), count)}
    places = [known[name] for name in wanted]
    match places:  # `itemgetter` returns a tuple only for a slice, or for two places or more
        case []:
            return itemgetter(slice(0))
        case [int(place)]:
            return itemgetter(slice(place, place + 1))
        case [several]:
            return lambda values: (values[several],)
    return itemgetter(*places)


def _rounding(rule: Rule, *arguments: object) -> Any:
    with changed(products_in_bf16=True):
        return rule(*arguments)


class Call(Static):
    """A primitive, with its parameters and the specs of its inputs and outputs.

    It holds no tensor, so `bind` caches it, and the checks of `infer` run once for each shape.
    The parameter `name` replaces the primitive's own, in messages and on the tape.
    """

    def __init__(self, primitive: Primitive, inputs: Sequence[Any], params: dict[str, Any]) -> None:
        self.primitive = primitive
        self.name = name = str(params.pop("name", primitive.name))
        self.inputs: Sequence[Any] = [primitive.input_spec(name, *x) for x in enumerate(inputs)]
        inferred = primitive.infer(name, *self.inputs, **params)
        outputs, self.params = inferred if isinstance(inferred, tuple) else (inferred, params)
        outputs = [] if primitive.only_checks else outputs
        self.is_single = not isinstance(outputs, list)
        self.outputs = outputs if isinstance(outputs, list) else [outputs]

        count = len(self.outputs) - primitive.residuals
        self.has_gradient = [x.is_float and at < count for at, x in enumerate(self.outputs)]
        self.is_composite = primitive.vjp is None and primitive.decompose is not None
        self.is_cacheable = not is_exploring()  # the checker's result may rest on a guess
        self.backend = (self.outputs or self.inputs)[0].backend
        self.kernel = primitive.kernel
        self.kernels = self.backend.candidates(self.kernel) if self.kernel else ()
        self.may_use_bf16 = primitive.may_use_bf16 and self.inputs[0].dtype is f32
        self.uses_bf16 = False

    @functools.cached_property
    def in_bf16(self) -> Call:
        """This call inside `matmul_precision(bf16)`."""
        call = self._copy()
        call.uses_bf16, call.kernel = True, self.kernel and replace(self.kernel, uses_bf16=True)
        call.kernels = self.backend.candidates(call.kernel) if call.kernel else ()
        return call

    def _copy(self) -> Call:
        call = copy.copy(self)
        for name in vars(self).keys() & vars(Call).keys():  # the cached properties
            delattr(call, name)
        return call

    def _in_precision(self, vjp: BoundRule | None) -> BoundRule | None:
        """A backward pass runs in full precision, except the rules of a call that used `bf16`."""
        if vjp is None or not self.uses_bf16:
            return vjp
        return vjp._replace(rule=functools.partial(_rounding, vjp.rule))

    def resized(
        self, inputs: Sequence[Any], size: int, shapes: Sequence[Any], changes: Any
    ) -> Call:
        """This call for a batch of `size`, with some parameters changed, which must follow from the
        shapes. The outputs have the batch first, unless their `shapes` are given."""
        key = size, shapes, *[x._spec if isinstance(x, Value) else type(x) for x in inputs]
        if (call := self._resized.get(key)) is None:
            call = self._copy()
            call.inputs = [self.primitive.input_spec(self.name, *x) for x in enumerate(inputs)]
            shapes = shapes or [(size, *x.shape) for x in self.outputs]
            call.outputs = [x.with_shape(y) for x, y in zip(self.outputs, shapes, strict=True)]
            call.params = self.params | changes
            if len(self._resized) == _MAX_SIZES:
                self._resized.clear()
            self._resized[key] = call
        return call

    @functools.cached_property
    def _resized(self) -> dict[object, Call]:
        return {}

    @functools.cached_property
    def number_spec(self) -> TensorSpec:
        """Numbers take the output's dtype, or in a comparison that of the other operand."""
        tensors = [x for x in self.inputs if x is not None and not x.is_number]
        out: TensorSpec = (self.outputs or tensors)[0]  # a check has no output
        if out.dtype is not bool_ or not tensors:
            return out
        other: TensorSpec = tensors[-1]
        is_complex = any(x and x.is_complex for x in self.inputs)
        return other.with_dtype(complex_of(other.dtype)) if is_complex else other

    @property
    def host_number_dtype(self) -> str:
        """For the extension, which converts numbers itself where the arrays are NumPy's."""
        return self.number_spec.dtype.__name__ if self.backend.xp is np else ""

    @functools.cached_property
    def vjps(self) -> list[BoundRule | None]:
        """For each input, its rule, if it can have a gradient."""
        return [
            self._in_precision(self.primitive.input_vjp(self, position))
            if x and x.is_float and not x.is_number and any(self.has_gradient)
            else None
            for position, x in enumerate(self.inputs)
        ]

    @functools.cached_property
    def joint_vjp(self) -> BoundRule | None:
        rule = self.primitive.vjp
        return self._in_precision(BoundRule.of(self, rule) if callable(rule) else None)

    @functools.cached_property
    def jvps(self) -> list[BoundRule | None]:
        rule_of = self.primitive.input_jvp
        return [vjp and rule_of(self, position) for position, vjp in enumerate(self.vjps)]

    @functools.cached_property
    def joint_jvp(self) -> BoundRule | None:
        return BoundRule.of(self, self.primitive.jvp) if callable(self.primitive.jvp) else None

    @functools.cached_property
    def batch(self) -> BoundRule | None:
        return self.primitive.batch and BoundRule.of(self, self.primitive.batch)

    @functools.cached_property
    def lowering(self) -> BoundRule | None:
        return self.primitive.lower and BoundRule.of(self, self.primitive.lower)

    @functools.cached_property
    def decomposition(self) -> BoundRule | None:
        return self.primitive.decompose and BoundRule.of(self, self.primitive.decompose, skipped=0)

    @functools.cached_property
    def is_worth_recomputing(self) -> bool:
        return self.primitive.is_worth_recomputing(self)
