"""The categorical distribution."""

from __future__ import annotations

import functools
import math
from typing import Any, ClassVar, Self

from shapegrad._core.spec import same_device
from shapegrad._ops.domains import LARGEST, NOT_NEGATIVE, NUMBER, POSITIVE, Domain, check_domain
from shapegrad._ops.random import Rng
from shapegrad._ops.samplers import as_tensor
from shapegrad._rules import dtypes, shapes
from shapegrad._rules.dtypes import i64
from shapegrad._rules.errors import OutOfRangeError, ShapeError
from shapegrad._rules.shapes import Shape
from shapegrad._rules.symbols import product
from shapegrad._tensor.tensor import AnyTensor, Tensor
from shapegrad._types.annotations import AnyShape
from shapegrad.distributions._distribution import (
    FROM_NAN,
    MIN_LOGIT,
    D,
    Distribution,
    E,
    P,
    S,
    Tensors,
    expanded,
    expected_log_ratio,
    on_one_tape,
    only_one,
)

__all__ = ["Categorical"]


@functools.lru_cache(maxsize=256)
def _classes(count: Any) -> Domain:
    wording = f"one of the {count} classes, from 0 to {count - 1}"
    return Domain(0, count - 1, wording, error=OutOfRangeError)


class Categorical(Distribution[S, E, D, P]):
    """The categorical distribution, which draws an `i64` index into the parameter's last axis.

    The classes have no order, so `mean`, `variance` and `stddev` are NaN. It has no `rsample`.

    Args:
        probs: The weights of the classes, of shape `(*batch_shape, classes)`. They need not sum to
            1, and some may be 0.
        logits: In place of `probs`, their logarithms plus any constant. `-inf` rules a class out.
        validate_args: `False` skips the checks of the parameter. A class is always checked.

    >>> policy = sg.distributions.Categorical(logits=sg.tensor([0.0, float("-inf")]))
    >>> policy.sample((3,)).tolist(), policy.probs.tolist()
    ([0, 0, 0], [1.0, 0.0])
    """

    has_rsample = False
    _domains: ClassVar = {
        "probs": (NOT_NEGATIVE, "pass scores as logits="),
        "logits": (Domain(-math.inf, LARGEST, "finite or -inf"), FROM_NAN),
    }
    _own_axes = 1

    def __init__(
        self,
        probs: Tensor[S, E, D, P] | None = None,
        logits: Tensor[S, E, D, P] | None = None,
        validate_args: bool | None = None,
    ) -> None:
        self._has_logits = logits is not None
        self._take(validate_args, **only_one(self._name, probs=probs, logits=logits))

    @classmethod
    def _like(cls, x: Any) -> Self:
        return cls(logits=x)

    @property
    def probs(self) -> Tensor[S, E, D, P]:
        """The probabilities, of shape `(*batch_shape, classes)`, which sum to 1."""
        return self._probs(*self._parameters())

    @property
    def logits(self) -> Tensor[S, E, D, P]:
        """The logarithms of the normalised `probs`, of shape `(*batch_shape, classes)`."""
        return self._logits(*self._parameters())

    def _derive(self, given: Tensors) -> Tensors:
        """The parameter in the form in which it was given, normalised."""
        (x,) = given
        if x.shape[-1] == 0:
            raise ShapeError(f"{self._name}: the last axis of {shapes.show(x.shape)} has no class")
        if self._has_logits:
            logits = x.log_softmax()
            if self._validates:  # a row of nothing but `-inf` has become NaN throughout
                fix = "a row is all -inf, so leave one class possible"
                check_domain(self._name, "a log-probability", logits.detach()[..., 0], NUMBER, fix)
            return [logits]
        total = x.sum(-1, True)
        if self._validates:
            check_domain(self._name, "each sum of probs", total, POSITIVE)
        return [x / total]

    def _probs(self, x: AnyTensor) -> AnyTensor:
        return x.exp() if self._has_logits else x

    def _logits(self, x: AnyTensor) -> AnyTensor:
        return x if self._has_logits else x.log()

    def _draw(self, shape: Shape, rng: Rng | None, x: AnyTensor) -> AnyTensor:
        leading = shape[: len(shape) - len(self.batch_shape)]
        count: Any = product(leading)
        drawn = self._probs(x).multinomial(count, replacement=True, rng=rng)
        return (drawn.permute((-1, *range(x.ndim - 1))) if leading else drawn).reshape(shape)

    def log_prob(self, value: AnyTensor | int) -> Tensor[AnyShape, E, D, Any]:  # type: ignore[override]
        """Computes the logarithm of the probability of each class in `value`.

        Args:
            value: An int or an `Int` tensor of classes, each from 0 to `classes - 1`.

        Returns:
            A tensor in the parameter's dtype, of the shape to which `value` and `batch_shape`
            broadcast.

        >>> die = sg.distributions.Categorical(sg.tensor([1.0, 3.0]))
        >>> [round(x, 4) for x in die.log_prob(sg.tensor([1, 0, 1])).exp().tolist()]
        [0.75, 0.25, 0.75]
        """
        op, classes = f"{self._name}.log_prob", self._shape[-1]
        value = as_tensor(op, value, i64, self._spec.backend)
        dtypes.indices(op, same_device(op, value._spec, self._spec).dtype)
        shape = self._scored_shape(op, value.shape)
        check_domain(op, "the value", value, _classes(classes))
        value, x = on_one_tape(op, [value, *self._parameters()])
        if x.ndim == 1:
            return self._logits(x.index_select(0, value))
        chosen = expanded(x, (*shape, classes)).gather(-1, expanded(value, shape).unsqueeze(-1))
        return self._logits(chosen.squeeze(-1))

    def _entropy(self, x: AnyTensor) -> AnyTensor:
        return -(self._probs(x) * self._logits(x).clip(MIN_LOGIT)).sum(-1)

    def _mean(self, x: AnyTensor) -> AnyTensor:
        return x[..., 0] * math.nan  # the classes have no order

    _variance = _mean

    def _divergence(self, q: Self, own: Tensors, other: Tensors) -> AnyTensor:
        return expected_log_ratio(self._probs(*own), self._logits(*own), q._logits(*other)).sum(-1)
