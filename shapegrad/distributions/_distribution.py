"""What all distributions share: their parameters, shapes and tapes.

A subclass states its formulas as functions of its parameters. They get tensors that are checked,
of one dtype, on one tape, and that broadcast to each other.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, Generic, Self, TypeAlias

from typing_extensions import TypeVar

from shapegrad._backends.cpu import CPU
from shapegrad._backends.devices import Device
from shapegrad._core.abstract import with_known_shape
from shapegrad._core.memory import detach
from shapegrad._core.numbers import SCALAR_TYPES, Scalar
from shapegrad._core.spec import TensorSpec, alike, floats, spec_of
from shapegrad._core.status import DATA, PLAIN
from shapegrad._core.tracing import onto_tape
from shapegrad._core.value import Value, alias
from shapegrad._ops import arguments
from shapegrad._ops.domains import NUMBER, Domain, check_domain
from shapegrad._ops.random import Rng
from shapegrad._ops.samplers import as_tensor
from shapegrad._rules import dtypes, shapes
from shapegrad._rules.dtypes import DType, f32, f64
from shapegrad._rules.errors import UndefinedError
from shapegrad._rules.shapes import Shape
from shapegrad._tensor.tensor import AnyTensor, Tensor
from shapegrad._types.annotations import AnyShape, OpenShape
from shapegrad._types.tapes import Tape

__all__ = ["Distribution"]

# Each is left to run time, unless the plugin, an argument or an annotation pins it.
S = TypeVar("S", bound=tuple[Any, ...], default=OpenShape)
E = TypeVar("E", bound=DType, default=Any)
D = TypeVar("D", bound=Device, default=Any)
P = TypeVar("P", bound=Tape, default=Any)

Tensors: TypeAlias = Sequence[AnyTensor]
Formula: TypeAlias = Callable[..., AnyTensor]

OF_NUMBERS = spec_of((), f32, CPU)
HALF_LOG_TAU = math.log(math.tau) / 2
MIN_LOGIT = -1000.0  # it stands for `-inf`: its exponential is 0, but 0 times it is not NaN

# The fixes that messages suggest.
UNLESS_MEANT = "if that is meant, pass validate_args=False to the distribution"
FROM_RAW = "make it from an unconstrained value with softplus() or exp()"
FROM_NAN = "sg.detect_anomaly() shows where a NaN arose"


class Distribution(Generic[S, E, D, P]):
    """The base class of the distributions, for annotations and `isinstance`.

    Its type arguments are the shape, dtype, device and tape of its parameters, taken together. A
    draw has the shape `(*sample_shape, *batch_shape, *event_shape)`. A distribution that was made
    from numbers alone is `f32` on the CPU, but scores a value in that value's dtype and device.

    Attributes:
        has_rsample: Whether it has differentiable draws. The discrete distributions do not.

    >>> normal = sg.distributions.Normal(sg.zeros((3,)), 1.0)
    >>> isinstance(normal, sg.distributions.Distribution), normal.batch_shape, normal.event_shape
    (True, (3,), ())
    """

    has_rsample: ClassVar[bool] = True

    _domains: ClassVar[dict[str, tuple[Domain, str]]]  # of each parameter, with the usual fix
    _support: ClassVar[Domain] = NUMBER
    _own_axes: ClassVar[int] = 0  # how many last axes of the parameters are not the batch's
    _event_axes: ClassVar[int] = 0
    # Its formulas subtract terms that grow with the parameters, so they are computed in f64.
    _computes_in_f64: ClassVar[bool] = False

    # A subclass defines these. Each takes the parameters after the arguments that are noted.
    _draw: Formula  # a shape and a stream
    _log_prob: Formula  # a value
    _entropy: Formula
    _mean: Formula
    _variance: Formula
    _divergence: Formula  # another of its class, and then the parameters of each as a list

    # Parameters

    def _take(self, validate_args: bool | None, **given: Any) -> None:
        self._validates = validate_args is None or arguments.flag(
            self._name, "validate_args", validate_args
        )
        self._given = given
        tensors = [x for x in given.values() if isinstance(x, Value)]
        self._is_of_numbers = not tensors
        self._spec = floats(self._name, *(x._spec for x in tensors)) if tensors else OF_NUMBERS
        parameters = self._prepare(self._spec)
        self._shape = self._shape_of(parameters)
        # A parameter or a buffer changes, so whatever follows from one is worked out at each use.
        self._fixed = None if any(x._version is not None for x in tensors) else parameters

    @classmethod
    def _like(cls, x: Any) -> Self:
        """Makes an instance with the shape, dtype, device and tape of `x`, for the checker."""
        make: Callable[..., Self] = cls
        return make(*[x] * len(cls._domains))

    @property
    def _name(self) -> str:
        return type(self).__name__

    def _prepare(self, like: TensorSpec) -> Tensors:
        op = self._name
        given = [as_tensor(op, x, like.dtype, like.backend) for x in self._given.values()]
        self._check_shapes(*given)
        for name, x in zip(self._given, given, strict=True) if self._validates else ():
            check_domain(op, name, x, *self._domains[name])
        return self._derive(on_one_tape(op, given))

    def _check_shapes(self, *given: AnyTensor) -> None:
        if self._own_axes:
            shapes.along(self._name, given[0].shape, -1)
        self._shape_of(given)

    def _shape_of(self, parameters: Tensors) -> Shape:
        broadcast = functools.partial(shapes.broadcast, self._name)
        return functools.reduce(broadcast, [x._spec.shape for x in parameters])

    def _derive(self, given: Tensors) -> Tensors:
        """What the formulas take, from the constructor's arguments."""
        return given

    def _spec_beside(self, other: TensorSpec) -> TensorSpec:
        """Like a number, a distribution of numbers alone adopts the other's dtype and device."""
        if not self._is_of_numbers:
            return self._spec
        dtype = other.dtype
        may_be_float = issubclass(dtype, dtypes.Float) or not issubclass(dtype, dtypes.KINDS)
        return spec_of((), dtype if may_be_float else f32, other.backend)

    def _parameters(self, like: TensorSpec | None = None) -> Tensors:
        if self._fixed is None or not (like is None or like is self._spec):
            return self._prepare(like or self._spec)
        return self._fixed

    def _computed(self, formula: Formula, tensors: Tensors, shape: Shape) -> AnyTensor:
        if not self._computes_in_f64 or tensors[0].dtype is f64:
            return expanded(formula(*tensors), shape)
        wide = formula(*(x.astype(f64) for x in tensors))
        return expanded(wide.astype(tensors[0].dtype), shape)

    def _parameter(self, position: int) -> AnyTensor:
        return expanded(self._parameters()[position], self._shape)._same()

    def _spread(self, parameters: Tensors, shape: Shape) -> Tensors:
        """The parameters, broadcast for a result that has more axes than they do."""
        return [expanded_unless_scalar(x, shape) for x in parameters]

    # Shapes

    @property
    def batch_shape(self) -> OpenShape:
        """The shape of the batch of independent distributions that this object holds."""
        return self._shape[: len(self._shape) - self._own_axes]

    @property
    def event_shape(self) -> OpenShape:
        """The shape of one draw from one distribution of the batch, which is `()` for a scalar."""
        return self._shape[len(self._shape) - self._event_axes :]

    def _drawn_shape(self, op: str, sample_shape: object) -> Shape:
        leading = arguments.sizes(op, sample_shape, "sample_shape")
        return arguments.checked_shape(op, (*leading, *self.batch_shape, *self.event_shape))

    # Draws

    def sample(
        self, sample_shape: OpenShape | int = (), *, rng: Rng | None = None
    ) -> Tensor[AnyShape, Any, D]:
        """Draws random values, through which no gradient flows.

        Args:
            sample_shape: The shape of the independent draws. By default there is one, with no axis.
            rng: The stream to draw from. By default it is the one that `sg.seed` sets.

        Returns:
            A tensor of shape `(*sample_shape, *batch_shape, *event_shape)`. It has the parameters'
            dtype, except that a `Categorical` draws `i64`.

        >>> sg.distributions.Dirichlet(sg.ones((4, 3))).sample((2,)).shape
        (2, 4, 3)
        """
        shape = self._drawn_shape(f"{self._name}.sample", sample_shape)
        return with_known_shape(self._draw(shape, rng, *map(detach, self._parameters())), shape)

    def rsample(
        self, sample_shape: OpenShape | int = (), *, rng: Rng | None = None
    ) -> Tensor[AnyShape, E, D, P]:
        """Draws the same values as `sample`, but as differentiable functions of the parameters.

        Args:
            sample_shape: The shape of the independent draws. By default there is one, with no axis.
            rng: The stream to draw from. By default it is the one that `sg.seed` sets.

        Returns:
            A tensor of shape `(*sample_shape, *batch_shape, *event_shape)`.

        Raises:
            NotImplementedError: If the distribution is discrete.

        >>> loc = sg.zeros((2,))
        >>> draws = sg.distributions.Normal(loc.trace(), 1.0).rsample((5,))
        >>> draws.sum().backward()[loc].tolist()
        [5.0, 5.0]
        """
        op = f"{self._name}.rsample"
        if not self.has_rsample:
            raise UndefinedError(
                f"{op}: a discrete draw has no derivative: use sample(), and differentiate its "
                "log_prob()"
            )
        shape = self._drawn_shape(op, sample_shape)
        drawn = with_known_shape(self._draw(shape, rng, *self._parameters()), shape)
        # With no trainable parameter behind it, a draw is data like any other.
        return alias(drawn, DATA, None) if drawn._status is PLAIN else drawn

    # Densities

    def log_prob(self, value: AnyTensor | Scalar) -> Tensor[AnyShape, Any, D, Any]:
        """Computes the logarithm of the density of `value`, or of its probability if discrete.

        A value outside the support is a `ValueError`, or with `validate_args=False` gives `-inf`.

        Args:
            value: A number, or a tensor of shape `(..., *event_shape)` in the parameters' dtype. A
                discrete distribution takes `Int` and `Bool` tensors too.

        Returns:
            A tensor of the shape to which the leading axes of `value` and `batch_shape` broadcast.

        >>> density = sg.distributions.Uniform(0.0, 4.0).log_prob(sg.tensor([1.0, 3.0])).exp()
        >>> [round(x, 4) for x in density.tolist()]
        [0.25, 0.25]
        """
        op = f"{self._name}.log_prob"
        value = as_tensor(op, value, self._spec.dtype, self._spec.backend)
        like = self._spec_beside(value._spec)
        if self._support.is_whole and issubclass(value.dtype, dtypes.Int | dtypes.Bool):
            value = value.astype(like.dtype)
        alike(op, like, value._spec)
        shape = self._scored_shape(op, value.shape)
        value, *parameters = on_one_tape(op, [value, *self._parameters(like)])
        if self._validates:
            self._check_value(op, value, parameters)
        value = expanded_unless_scalar(value, (*shape, *self.event_shape))
        result = self._computed(self._log_prob, [value, *parameters], shape)
        if self._validates or self._support is NUMBER:
            return result
        is_outside = (value < self._support.low) | (value > self._support.high)
        return result.masked_fill(is_outside.any(-1) if self._event_axes else is_outside, -math.inf)

    def _scored_shape(self, op: str, shape: Shape) -> Shape:
        event = self.event_shape
        shapes.expected(op, shape, (*shape[: len(shape) - len(event)], *event))
        return shapes.broadcast(op, shape, (*self.batch_shape, *event), kept=len(event))

    def _check_value(self, op: str, value: AnyTensor, parameters: Tensors) -> None:
        check_domain(op, "the value", value, self._support, UNLESS_MEANT)

    def entropy(self) -> Tensor[AnyShape, E, D, P]:
        """Computes the entropy in nats, which is the expected value of `-log_prob`.

        Returns:
            A tensor of shape `batch_shape`.

        >>> round(sg.distributions.Bernoulli(0.5).entropy().item(), 4)  # log(2)
        0.6931
        """
        return self._computed(self._entropy, self._parameters(), self.batch_shape)

    # Moments

    @property
    def mean(self) -> Tensor[AnyShape, E, D, P]:
        """The mean, of shape `(*batch_shape, *event_shape)`."""
        return self._moment(self._mean)

    @property
    def variance(self) -> Tensor[AnyShape, E, D, P]:
        """The variance of each element, in the shape of `mean`."""
        return self._moment(self._variance)

    @property
    def stddev(self) -> Tensor[AnyShape, E, D, P]:
        """The square root of `variance`."""
        return self._moment(self._stddev)

    def _moment(self, formula: Formula) -> AnyTensor:
        return expanded(formula(*self._parameters()), self.batch_shape + self.event_shape)._same()

    def _stddev(self, *parameters: AnyTensor) -> AnyTensor:
        return self._variance(*parameters).sqrt()

    def __reduce__(self) -> tuple[Any, ...]:
        state = {k: x for k, x in vars(self).items() if k not in ("_spec", "_fixed")}
        return _restored, (type(self), state)

    def __repr__(self) -> str:
        shown = (
            f"{name}={x if isinstance(x, SCALAR_TYPES) else f'<{x.dtype} {shapes.show(x.shape)}>'}"
            for name, x in self._given.items()
        )
        return f"{self._name}({', '.join(shown)})"


def _restored(cls: type[Distribution], state: dict[str, Any]) -> Distribution:
    made = cls.__new__(cls)
    vars(made).update(state)
    made._take(made._validates, **made._given)
    return made


def only_one(op: str, **given: object) -> dict[str, Any]:
    """Of several ways to give a parameter, the one that was taken."""
    taken = {name: x for name, x in given.items() if x is not None}
    if len(taken) != 1:
        raise ValueError(f"{op}: pass exactly one of {', '.join(given)}, got {len(taken)}")
    return taken


def on_one_tape(op: str, tensors: Tensors) -> Tensors:
    """Traces all the tensors if any is traced. Otherwise a trainable parameter could meet untraced
    data, and lose its gradient."""
    if not any(x._status.is_taped for x in tensors):
        return tensors
    return [x if x._status.is_taped else onto_tape(op, x, wants_grad=False) for x in tensors]


def expanded(x: AnyTensor, shape: Shape) -> AnyTensor:
    """`x` broadcast to this shape, or `x` itself if it has the shape already."""
    return x if x._spec.shape == shape else x.broadcast_to(shape)


def expanded_unless_scalar(x: AnyTensor, shape: Shape) -> AnyTensor:
    """An operand, broadcast to the shape of the result unless it is a scalar. The shapes have been
    checked together, but the strict rule of broadcasting could still refuse two of them alone."""
    return expanded(x, shape) if x._spec.shape else x


def expected_log_ratio(p: AnyTensor, log_p: AnyTensor, log_q: AnyTensor) -> AnyTensor:
    """`p * log(p / q)`, which is 0 where `p` is. No step makes a NaN, as `inf - inf` would."""
    is_impossible = p == 0
    return p * is_impossible.where(0, is_impossible.where(0, log_p) - log_q)
