"""What the built-in layers share, and the protocol for any layer."""

import functools
import inspect
from collections.abc import Callable, Sequence
from types import UnionType
from typing import Any, ClassVar, NamedTuple, Protocol, get_args

from typing_extensions import TypeVar

from shapegrad._backends.backend import ANY_DEVICE
from shapegrad._backends.devices import backend_of
from shapegrad._core.abstract import abstract_tensor
from shapegrad._core.context import context
from shapegrad._core.spec import alike, same_device, spec_of
from shapegrad._core.status import DATA
from shapegrad._core.storage import Unset
from shapegrad._core.value import checked_tensor, new_tensor
from shapegrad._ops import arguments
from shapegrad._ops.create import full
from shapegrad._ops.sampling import rand
from shapegrad._rules import dtypes, shapes
from shapegrad._rules.dtypes import DType
from shapegrad._rules.errors import ShapeError
from shapegrad._rules.shapes import Shape, Sizes
from shapegrad._rules.symbols import Dim, is_below
from shapegrad._tensor.tensor import AnyTensor, Tensor
from shapegrad._types.annotations import DeviceT, DTypeT, P
from shapegrad.nn._module import ANY_RANK, Module
from shapegrad.nn._state import Parameter

__all__ = ["Layer"]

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
    """The type of any layer from one shape to another, on any tape, for use in annotations.

    It is a protocol, written `Layer[InShape, OutShape, DType, Device]`, so a layer need not inherit
    from it.

    >>> def twice(layer: nn.Layer[tuple[int], tuple[int]], x):
    ...     return layer(layer(x))
    >>> twice(nn.LeakyReLU(0.5), sg.tensor([-4.0, 4.0])).tolist()
    [-1.0, 4.0]
    """

    def __call__(
        self, x: Tensor[InShape, DTypeT, DeviceT, P], /
    ) -> Tensor[OutShape, DTypeT, DeviceT, P]: ...


class ShapeArgument(NamedTuple):
    """A constructor's argument that decides shapes, and so is a type parameter and an attribute."""

    name: str
    default: object  # `inspect.Parameter.empty` if it has none
    kinds: tuple[Any, ...]  # the members of its type variable's bound
    variable: Any


class Builtin(Module):
    """A layer of the library's own, whose exact type the checker finds by abstract evaluation.

    For each argument that decides shapes, a subclass has a type parameter, and an attribute of the
    argument's name that is annotated with it. `DTypeT` and `DeviceT` follow, if it has state.
    """

    _op: ClassVar[str]
    _builtin: ClassVar[Any]  # the library's class, also in a user's subclass
    _takes = staticmethod(dtypes.floating)

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if cls.__module__.startswith("shapegrad."):
            cls._op, cls._builtin = cls.__name__, cls

    def _take(self, *values: object) -> None:
        """Checks the types of the arguments that decide shapes, and keeps them as attributes."""
        for (name, default, kinds, _), value in zip(
            shape_arguments(self._builtin), values, strict=True
        ):
            if bool in kinds:
                value = arguments.flag(self._op, name, value)
            elif Sizes not in kinds:
                value = arguments.integer(self._op, value, name)
            elif not (value is default is None or (str in kinds and isinstance(value, str))):
                value = arguments.per_axis(self._op, name, value)
            setattr(self, name, value)

    def _check_arguments(self) -> None:
        """Raises if the finished layer takes no input at all, as with a stride of zero."""
        self._possible_outputs(ANY_RANK)

    def _output_shape(self, shape: Shape, **others: Any) -> Shape:
        """A layer that calls `_check` states its own rule here, for all its inputs by name."""
        x = abstract_tensor(spec_of(shape, DType, ANY_DEVICE))
        return tuple(self._builtin.__call__(self, x).shape)

    def _check(self, x: AnyTensor, **others: AnyTensor | None) -> None:
        """Checks the inputs of a composite layer first, so that an error names the layer."""
        op, first = self._op, checked_tensor(self._op, x)._spec
        own = [value for value in vars(self).values() if isinstance(value, Parameter)]
        for parameter in (own or self.parameters())[:1]:
            first = alike(op, first, parameter._spec)
        self._takes(op, first.dtype)
        specs = {k: checked_tensor(op, v)._spec for k, v in others.items() if v is not None}
        for name, spec in specs.items():
            if name.endswith("mask"):
                dtypes.layer_mask(op, name, same_device(op, first, spec).dtype, spec.dtype)
            else:
                alike(op, first, spec)
        self._output_shape(first.shape, **{name: spec.shape for name, spec in specs.items()})

    def _settings(self) -> str:
        shown = [
            f"{'' if default is inspect.Parameter.empty else name + '='}{getattr(self, name)!r}"
            for name, default, *_ in shape_arguments(self._builtin)
            if getattr(self, name) != default
        ]
        return ", ".join(shown + ["bias=False"] * (getattr(self, "bias", True) is None))


@functools.cache
def shape_arguments(cls: Any) -> list[ShapeArgument]:
    """In the order of the class's type parameters."""
    names = {v: k for base in cls.__mro__ for k, v in inspect.get_annotations(base).items()}
    signature = inspect.signature(cls.__init__).parameters
    return [
        ShapeArgument(names[x], signature[names[x]].default, _members(x.__bound__), x)
        for x in getattr(cls, "__parameters__", ())
        if x not in (DTypeT, DeviceT)
    ]


def _members(bound: Any) -> tuple[Any, ...]:
    return get_args(bound) if isinstance(bound, UnionType) else (bound,)


def on_one_tape(inputs: Sequence[AnyTensor], *others: AnyTensor | None) -> list[AnyTensor]:
    """The inputs, all traced if any is: each meets the layer's parameters on its own."""
    traced = [x for x in (*inputs, *others) if x is not None and x._status.is_taped]
    retaped = {x: x.retaped(traced[0]) if traced else x for x in inputs}
    return [retaped[x] for x in inputs]


def check_divides(op: str, size: Dim, what: str, count: Dim, parts: str) -> None:
    shapes.created(op, (size,))
    if is_below(count, 1) or (isinstance(size, int) and isinstance(count, int) and size % count):
        raise ShapeError(f"{op}: {size} {what} do not divide into {count} {parts}")


def check_batch_first(op: str, batch_first: object) -> None:
    if batch_first is not True:
        raise ValueError(f"{op}: the batch always comes first: transpose(0, 1) the input")


class Maker:
    """Makes a layer's parameters, in its dtype and on its device."""

    def __init__(self, op: str, dtype: Any, device: Any) -> None:
        self.dtype: Any = dtypes.requested(op, arguments.checked_dtype(op, dtype))
        self._backend = backend_of(op, device)
        self.op, self.device = op, device

    def uniform(self, shape: Sizes, fan: float, wanted: object = True) -> Any:
        """Within `1 / sqrt(fan)` of zero. A bias that is not `wanted` is `None`."""
        if not arguments.flag(self.op, "bias", wanted):
            return None
        bound = fan**-0.5 if fan else 0.0
        return self.parameter(
            shape, lambda: rand(shape, self.dtype, self.device) * (2 * bound) - bound
        )

    def xavier(self, shape: Sizes) -> Any:
        return self.uniform(shape, sum(shape) / 6)

    def filled(self, shape: Sizes, value: float, wanted: object = True) -> Any:
        is_wanted = arguments.flag(self.op, "affine or bias", wanted)
        shapes.created(self.op, shape)
        return (
            self.parameter(shape, lambda: full(shape, value, self.dtype, self.device))
            if is_wanted
            else None
        )

    def parameter(self, shape: Sizes, values: Callable[[], AnyTensor]) -> Any:
        spec = arguments.new_spec(self.op, shape, self.dtype, self._backend)
        return Parameter(new_tensor(Unset(), spec, DATA) if context.skips_init else values())
