"""The static types of what the transforms give, which at run time are plain functions.

The first type argument of each is the user's function, from which the plugin works out each call
exactly. Other checkers go by the signatures here, in which a shape that changes is unknown.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import (
    TYPE_CHECKING,
    Any,
    ClassVar,
    Generic,
    ParamSpec,
    Protocol,
    Self,
    TypeAlias,
    TypeVar,
    overload,
)

from shapegrad._core.numbers import Scalar
from shapegrad._tensor.gradients import Factor, Gradients
from shapegrad._tensor.tensor import AnyTensor, Tensor
from shapegrad._types.annotations import AnyShape, D, E, P, S
from shapegrad._types.tapes import NoneTape
from shapegrad.nn._module import Module


class Dataclass(Protocol):
    __dataclass_fields__: ClassVar[dict[str, Any]]


_Tensors: TypeAlias = "AnyTensor | Dataclass | Sequence[_Tensors] | Mapping[Any, _Tensors]"
TensorTree = TypeVar("TensorTree", bound=_Tensors)
# It may hold modules, or tensors so unlike that a checker knows them only as objects.
MixedTree: TypeAlias = Sequence[object] | Mapping[Any, object]

AnyScalar: TypeAlias = Tensor[tuple[()], Any, Any, Any]
Rest = ParamSpec("Rest")
Aux = TypeVar("Aux", covariant=True)
F = TypeVar("F", covariant=True)
InAxes = TypeVar("InAxes", covariant=True)
OutAxes = TypeVar("OutAxes", covariant=True)
Leading = TypeVar("Leading", covariant=True)

# Overloads that overlap make mypy give `Any` for an argument with `Any` in it. So this lists what
# is no tensor, and what is left is taken for one.
NoTensor: TypeAlias = MixedTree | Dataclass | Gradients | float | None

if TYPE_CHECKING:
    from shapegrad._compile.function import Compiled

    # These are no members of the protocols below, so that any function of the right signature can
    # be assigned where one of those is declared.
    class _Function:
        __name__: str
        __qualname__: str

        # mypy also calls this where a compiled function gives the function inside it.
        @overload
        def __get__(self, instance: Compiled[Any] | None, owner: type, /) -> Self: ...
        @overload
        def __get__(self, instance: Module | Dataclass, owner: type, /) -> Callable[..., Any]: ...
        def __get__(self, instance: object, owner: type, /) -> Any: ...

    class _LikeItsArgument(_Function):
        """Marks a function that returns a tensor when it is given one."""

else:

    class _Function(Protocol): ...

    _LikeItsArgument = _Function


class Grad(_LikeItsArgument, Protocol[F, Rest]):  # type: ignore[misc]
    """What `grad(f)` gives."""

    @overload
    def __call__(
        self, x: Tensor[S, E, D, P], /, *args: Rest.args, **kwargs: Rest.kwargs
    ) -> Tensor[S, E, D, P]: ...
    @overload
    def __call__(self, x: Module, /, *args: Rest.args, **kwargs: Rest.kwargs) -> Gradients: ...
    @overload
    def __call__(self, x: TensorTree, /, *args: Rest.args, **kwargs: Rest.kwargs) -> TensorTree: ...
    @overload
    def __call__(self, x: MixedTree, /, *args: Rest.args, **kwargs: Rest.kwargs) -> Any: ...


class GradWithAux(_Function, Protocol[F, Rest, Aux]):  # type: ignore[misc]
    """What `grad(f, has_aux=True)` gives."""

    @overload
    def __call__(
        self, x: Tensor[S, E, D, P], /, *args: Rest.args, **kwargs: Rest.kwargs
    ) -> tuple[Tensor[S, E, D, P], Aux]: ...
    @overload
    def __call__(
        self, x: Module, /, *args: Rest.args, **kwargs: Rest.kwargs
    ) -> tuple[Gradients, Aux]: ...
    @overload
    def __call__(
        self, x: TensorTree, /, *args: Rest.args, **kwargs: Rest.kwargs
    ) -> tuple[TensorTree, Aux]: ...
    @overload
    def __call__(
        self, x: MixedTree, /, *args: Rest.args, **kwargs: Rest.kwargs
    ) -> tuple[Any, Aux]: ...


class ValueAndGrad(_Function, Protocol[F, Rest]):  # type: ignore[misc]
    """What `value_and_grad(f)` gives."""

    @overload
    def __call__(
        self, x: Tensor[S, E, D, P], /, *args: Rest.args, **kwargs: Rest.kwargs
    ) -> tuple[Tensor[tuple[()], E, D, P], Tensor[S, E, D, P]]: ...
    @overload
    def __call__(
        self, x: Module, /, *args: Rest.args, **kwargs: Rest.kwargs
    ) -> tuple[AnyScalar, Gradients]: ...
    @overload
    def __call__(
        self, x: TensorTree, /, *args: Rest.args, **kwargs: Rest.kwargs
    ) -> tuple[AnyScalar, TensorTree]: ...
    @overload
    def __call__(
        self, x: MixedTree, /, *args: Rest.args, **kwargs: Rest.kwargs
    ) -> tuple[AnyScalar, Any]: ...


class ValueAndGradWithAux(_Function, Protocol[F, Rest, Aux]):  # type: ignore[misc]
    """What `value_and_grad(f, has_aux=True)` gives."""

    @overload
    def __call__(
        self, x: Tensor[S, E, D, P], /, *args: Rest.args, **kwargs: Rest.kwargs
    ) -> tuple[tuple[Tensor[tuple[()], E, D, P], Aux], Tensor[S, E, D, P]]: ...
    @overload
    def __call__(
        self, x: Module, /, *args: Rest.args, **kwargs: Rest.kwargs
    ) -> tuple[tuple[AnyScalar, Aux], Gradients]: ...
    @overload
    def __call__(
        self, x: TensorTree, /, *args: Rest.args, **kwargs: Rest.kwargs
    ) -> tuple[tuple[AnyScalar, Aux], TensorTree]: ...
    @overload
    def __call__(
        self, x: MixedTree, /, *args: Rest.args, **kwargs: Rest.kwargs
    ) -> tuple[tuple[AnyScalar, Aux], Any]: ...


class _Matrix(Generic[F]):
    __name__: str

    @overload
    def __call__(
        self: _Matrix[_LikeItsArgument], x: Tensor[Any, E, D, P], /, *args: Any, **kwargs: Any
    ) -> Tensor[AnyShape, E, D, P]: ...
    @overload
    def __call__(
        self: _Matrix[Callable[..., NoTensor]], x: AnyTensor, /, *args: Any, **kwargs: Any
    ) -> Any: ...
    @overload
    def __call__(
        self, x: Tensor[Any, E, D, P], /, *args: Any, **kwargs: Any
    ) -> Tensor[AnyShape, E, D, P]: ...
    @overload
    def __call__(self, x: MixedTree | Dataclass, /, *args: Any, **kwargs: Any) -> Any: ...
    def __call__(self, x: Any, /, *args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError


class Jacobian(_Matrix[F]):
    """What `jacobian(f)` gives."""


class Hessian(_Matrix[F]):
    """What `hessian(f)` gives."""


class Mapped(Generic[F, InAxes, OutAxes]):
    """What `vmap(f, in_axes, out_axes)` gives."""

    __name__: str

    @overload
    def __call__(
        self: Mapped[_LikeItsArgument, object, object],
        x: Tensor[Any, E, D, P],
        /,
        *args: Any,
        **kwargs: Any,
    ) -> Tensor[AnyShape, E, D, P]: ...
    @overload
    def __call__(
        self: Mapped[Callable[..., NoTensor], object, object], /, *args: Any, **kwargs: Any
    ) -> Any: ...
    @overload
    def __call__(self, /, *args: Any, **kwargs: Any) -> Tensor[AnyShape, Any, Any, Any]: ...
    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError

    def __get__(self, instance: object, owner: type, /) -> Self:
        raise NotImplementedError


class MappedLayer(Mapped[F, InAxes, OutAxes], Module):
    """The plugin's type for what `vmap` gives of a module."""


class BatchedGradients(Gradients, Generic[Leading]):
    """The plugin's type for the `Gradients` that `vmap` returns, each of which has the `Leading`
    axes before those of its parameter."""

    if TYPE_CHECKING:

        def __getitem__(self, x: Tensor[Any, E, D, Any]) -> Tensor[Any, E, D, NoneTape]: ...
        def get(self, x: Tensor[Any, E, D, Any]) -> Tensor[Any, E, D, NoneTape] | None: ...
        def rows(self, x: AnyTensor) -> tuple[AnyTensor, AnyTensor]: ...
        def __add__(self, other: Gradients) -> Self: ...
        def __mul__(self, factor: Factor) -> Self: ...
        def __rmul__(self, factor: Scalar) -> Self: ...
        def __truediv__(self, divisor: Factor) -> Self: ...
