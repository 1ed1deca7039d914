"""What the built-in layers share, and the protocol for any layer."""

from collections.abc import Sequence
from typing import Any, ClassVar, Protocol

from typing_extensions import TypeVar

from shapegrad._autodiff.value import TAPED
from shapegrad._backends.devices import backend_of
from shapegrad._ops import operands
from shapegrad._rules import dtypes
from shapegrad._rules.layers import LAYERS, PER_AXIS
from shapegrad._rules.shapes import Shape, Sizes
from shapegrad._rules.symbols import Unknown
from shapegrad._tensor.annotations import DeviceT, DTypeT, P
from shapegrad._tensor.create import full, rand
from shapegrad._tensor.tensor import AnyTensor, Tensor, optional, unwrap
from shapegrad.nn._module import ANY_RANK, Module
from shapegrad.nn._state import Parameter

InShape = TypeVar("InShape", bound=tuple[Any, ...], default=tuple[Any, ...])
OutShape = TypeVar("OutShape", bound=tuple[Any, ...], default=tuple[Any, ...])

# The layers' type parameters. Each is left to run time, unless the plugin or an annotation pins it.
In = TypeVar("In", bound=int, default=Any)
Out = TypeVar("Out", bound=int, default=Any)
Width = TypeVar("Width", bound=int, default=Any)
Count = TypeVar("Count", bound=int, default=Any)
KernelSize = TypeVar("KernelSize", bound=int | Sizes, default=Any)
Stride = TypeVar("Stride", bound=int | Sizes | None, default=Any)
Padding = TypeVar("Padding", bound=int | Sizes | str, default=Any)
Dilation = TypeVar("Dilation", bound=int | Sizes, default=Any)
Flag = TypeVar("Flag", bound=bool, default=Any)


class Layer(Protocol[InShape, OutShape, DTypeT, DeviceT]):  # type: ignore[misc, unused-ignore]
    """Any layer from one shape to another, on any tape: for annotations."""

    def __call__(
        self, x: Tensor[InShape, DTypeT, DeviceT, P], /
    ) -> Tensor[OutShape, DTypeT, DeviceT, P]: ...


class Builtin(Module):
    """A layer that has a row in the table of rules, under the name of its class."""

    _op: ClassVar[str]

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if cls.__module__.startswith("shapegrad.") and cls.__name__ in LAYERS:
            cls._op = cls.__name__

    def _take(self, *arguments: object) -> None:
        """Checks and keeps the arguments that decide shapes, in the order of the table."""
        for (name, default), value in zip(
            LAYERS[self._op].arguments.items(), arguments, strict=True
        ):
            if isinstance(default, bool):
                value = operands.flag(self._op, name, value)
            elif name in PER_AXIS:
                is_named = (value is None and default is None) or (
                    name == "padding" and isinstance(value, str)
                )
                value = value if is_named else operands.per_axis(self._op, name, value)
            else:
                value = operands.integer(self._op, value, name)
            setattr(self, name, value)
        self._possible_outputs(ANY_RANK)

    def _output_shape(self, shape: Shape, *inputs: Shape | None) -> Shape:
        rule = LAYERS[self._op]
        missing = (None,) * (len(rule.inputs) - len(inputs))
        return rule.shape(
            self._op, shape, *(getattr(self, x) for x in rule.arguments), *inputs, *missing
        )

    def _check(self, x: AnyTensor, *inputs: AnyTensor | None) -> None:
        """For a layer made of several operations, so that a mistake is worded as its own."""
        op, first = self._op, unwrap(self._op, x)
        if LAYERS[op].has_state and (parameter := self._any_parameter()) is not None:
            operands.check_alike(op, first, parameter._value)
        LAYERS[op].takes(op, first.dtype)
        values = [optional(op, x) for x in inputs]
        for name, value in zip(LAYERS[op].inputs, values, strict=False):
            if value is not None and name.endswith("mask"):
                operands.check_beside(op, first, value)
                dtypes.layer_mask(op, name, first.dtype, value.dtype)
            elif value is not None:
                operands.check_alike(op, first, value)
        self._output_shape(first.shape, *map(operands.shape_of, values))

    def _any_parameter(self) -> AnyTensor | None:
        own = [x for x in vars(self).values() if isinstance(x, Parameter)]
        return next(iter(own or self.parameters()), None)

    def _settings(self) -> str:
        shown = [
            repr(getattr(self, name))
            if isinstance(default, Unknown)
            else f"{name}={getattr(self, name)!r}"
            for name, default in LAYERS[self._op].arguments.items()
            if getattr(self, name) != default
        ]
        return ", ".join(shown + ["bias=False"] * (getattr(self, "bias", True) is None))


def on_one_tape(inputs: Sequence[AnyTensor], *others: AnyTensor | None) -> list[AnyTensor]:
    """The inputs, all traced if any is: each meets the layer's parameters on its own."""
    traced = [x for x in (*inputs, *others) if x is not None and x._value.flags & TAPED]
    retaped = {x: x.retaped(traced[0]) if traced else x for x in inputs}
    return [retaped[x] for x in inputs]


def check_batch_first(op: str, batch_first: object) -> None:
    if batch_first is not True:
        raise ValueError(f"{op}: the batch always comes first: transpose(0, 1) the input")


class Maker:
    """Makes a layer's parameters, in its dtype and on its device."""

    def __init__(self, op: str, dtype: Any, device: Any) -> None:
        self.dtype: Any = dtypes.requested(op, operands.checked_dtype(op, dtype))
        backend_of(op, device)
        self.op, self.device = op, device

    def uniform(self, shape: Sizes, fan: float, wanted: object = True) -> Any:
        """Within `1 / sqrt(fan)` of zero. A bias that is not `wanted` is `None`."""
        if not operands.flag(self.op, "bias", wanted):
            return None
        bound = fan**-0.5 if fan else 0.0
        return Parameter(rand(shape, self.dtype, self.device) * (2 * bound) - bound)

    def xavier(self, shape: Sizes) -> Any:
        return self.uniform(shape, sum(shape) / 6)

    def filled(self, shape: Sizes, value: float, wanted: object = True) -> Any:
        is_wanted = operands.flag(self.op, "affine or bias", wanted)
        return Parameter(full(shape, value, self.dtype, self.device)) if is_wanted else None
