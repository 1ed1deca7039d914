"""The multivariate normal distribution."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, ClassVar, Self

from shapegrad._core.bind import bind
from shapegrad._core.context import changed
from shapegrad._ops.create import eye
from shapegrad._ops.domains import FINITE, POSITIVE, Domain, check_domain
from shapegrad._ops.random import Rng
from shapegrad._ops.samplers import like_a_number
from shapegrad._rules import shapes
from shapegrad._rules.errors import ShapeError
from shapegrad._rules.shapes import Shape
from shapegrad._rules.symbols import differ, product
from shapegrad._tensor.tensor import AnyTensor, Tensor
from shapegrad._types.annotations import AnyShape
from shapegrad.distributions._distribution import (
    FROM_NAN,
    FROM_RAW,
    HALF_LOG_TAU,
    D,
    Distribution,
    E,
    P,
    S,
    Tensors,
    expanded,
    only_one,
)
from shapegrad.distributions._noise import normal_noise
from shapegrad.linalg._cholesky import CHOLESKY
from shapegrad.linalg._matrices import square, transposed
from shapegrad.linalg._triangular import triangular_solve

__all__ = ["MultivariateNormal"]

_OP = "MultivariateNormal"
_ZERO = Domain(0, 0, "0")
_SYMMETRIC = Domain(-1e-3, 1e-3, "near 0")  # relative to the diagonal


def _identity(like: AnyTensor) -> AnyTensor:
    return like_a_number(eye(like.shape[-1], dtype=like.dtype, device=like.device))


def _diagonal(matrix: AnyTensor) -> AnyTensor:
    return matrix.diagonal(0, -2, -1)


def _solved(lower: AnyTensor, columns: AnyTensor) -> AnyTensor:
    return triangular_solve(_OP, lower, columns, lower=True)


def _inverse(lower: AnyTensor) -> AnyTensor:
    return _solved(lower, _identity(lower))


def _on_vectors(apply: Callable[..., AnyTensor], matrix: AnyTensor, x: AnyTensor) -> AnyTensor:
    """`apply(matrix, columns)` for the vectors of `x`, whose shape covers the matrix's batch. Those
    that share a matrix stand side by side, so that it is not copied for each."""
    shared = x.ndim + 1 - matrix.ndim
    rows = x.reshape((product(x.shape[:shared]), *x.shape[shared:]))
    with changed(products_in_bf16=False):
        columns = apply(matrix, rows.permute((*range(1, rows.ndim), 0)))
    return columns.permute((-1, *range(rows.ndim - 1))).reshape(x.shape)


def _squared_distance(lower: AnyTensor, difference: AnyTensor) -> AnyTensor:
    return _on_vectors(_solved, lower, difference).square().sum(-1)


def _half_log_determinant(lower: AnyTensor) -> AnyTensor:
    return _diagonal(lower).log().sum(-1)


class MultivariateNormal(Distribution[S, E, D, P]):
    """The normal distribution of vectors, given by a mean and one of three matrices.

    Args:
        loc: The mean, `(..., n)`. `event_shape` is `(n,)`.
        covariance_matrix: `(..., n, n)`, symmetric and positive definite. Its leading axes and
            those of `loc` broadcast to `batch_shape`.
        precision_matrix: In place of the covariance, its inverse.
        scale_tril: In place of the covariance, its Cholesky factor, which is lower triangular
            with a positive diagonal. This is the quickest.
        validate_args: `False` skips the checks of the parameters and of values.

    >>> covariance = sg.tensor([[4.0, 2.0], [2.0, 10.0]])
    >>> pair = sg.distributions.MultivariateNormal(sg.zeros((2,)), covariance)
    >>> pair.sample((5,)).shape, pair.scale_tril.tolist()
    ((5, 2), [[2.0, 0.0], [1.0, 3.0]])
    """

    _domains: ClassVar = dict.fromkeys(
        ("loc", "covariance_matrix", "precision_matrix", "scale_tril"), (FINITE, FROM_NAN)
    )
    _support = FINITE
    _own_axes = _event_axes = 1

    def __init__(
        self,
        loc: Tensor[Any, E, D, Any],
        covariance_matrix: Tensor[Any, E, D, Any] | None = None,
        precision_matrix: Tensor[Any, E, D, Any] | None = None,
        scale_tril: Tensor[Any, E, D, Any] | None = None,
        validate_args: bool | None = None,
    ) -> None:
        matrix = only_one(
            self._name,
            covariance_matrix=covariance_matrix,
            precision_matrix=precision_matrix,
            scale_tril=scale_tril,
        )
        self._take(validate_args, loc=loc, **matrix)

    @classmethod
    def _like(cls, x: Any) -> Self:
        return cls(x, scale_tril=_identity(x))

    @property
    def loc(self) -> Tensor[S, E, D, P]:
        """The mean, of shape `(*batch_shape, n)`."""
        return self._parameter(0)

    @property
    def scale_tril(self) -> Tensor[AnyShape, E, D, P]:
        """The Cholesky factor of the covariance, of shape `(*batch_shape, n, n)`."""
        return self._for_each(self._parameters()[1])

    @property
    def covariance_matrix(self) -> Tensor[AnyShape, E, D, P]:
        """The covariance, of shape `(*batch_shape, n, n)`."""
        lower = self._parameters()[1]
        with changed(products_in_bf16=False):
            return self._for_each(lower @ transposed(lower))

    @property
    def precision_matrix(self) -> Tensor[AnyShape, E, D, P]:
        """The inverse of the covariance, of shape `(*batch_shape, n, n)`."""
        inverse = _inverse(self._parameters()[1])
        with changed(products_in_bf16=False):
            return self._for_each(transposed(inverse) @ inverse)

    def _for_each(self, matrix: AnyTensor) -> AnyTensor:
        return expanded(matrix, self._shape + self.event_shape)

    def _shape_of(self, parameters: Tensors) -> Shape:
        loc, matrix = parameters
        rows = square(self._name, matrix._spec).shape[:-1]
        if differ(loc.shape[-1], rows[-1]):
            raise ShapeError(
                f"{self._name}: the matrix must have a row for each element of the mean, got "
                f"{shapes.show(loc.shape)} and {shapes.show(matrix.shape)}"
            )
        size = shapes.better_known(loc.shape[-1], rows[-1])
        return *shapes.broadcast(self._name, loc.shape, rows, kept=1), size

    def _derive(self, given: Tensors) -> Tensors:
        """The mean, and the Cholesky factor of the covariance."""
        (loc, matrix), (_, name) = given, self._given
        if self._validates:
            self._check_matrix(name, matrix.detach())
        if name == "scale_tril":
            return loc, matrix.tril()  # or the other triangle would get a gradient
        if name == "covariance_matrix":
            return loc, bind(CHOLESKY, matrix, name=self._name)
        # With both axes reversed, the factor of the precision is the inverse transpose of ours.
        reverse = bind(CHOLESKY, matrix.flip((-2, -1)), name=self._name)
        return loc, _inverse(transposed(reverse.flip((-2, -1))))

    def _check_matrix(self, name: str, matrix: AnyTensor) -> None:
        op, diagonal = self._name, _diagonal(matrix)
        check_domain(op, f"the diagonal of {name}", diagonal, POSITIVE, FROM_RAW)
        if name == "scale_tril":
            check_domain(op, f"the upper triangle of {name}", matrix.triu(1), _ZERO, "apply tril()")
            return
        root = diagonal.sqrt()
        skew = (matrix - transposed(matrix)) / (root.unsqueeze(-1) * root.unsqueeze(-2))
        fix = "make it symmetric, or pass a Cholesky factor as scale_tril="
        check_domain(op, f"the relative asymmetry of {name}", skew, _SYMMETRIC, fix)

    def _draw(self, shape: Shape, rng: Rng | None, loc: AnyTensor, lower: AnyTensor) -> AnyTensor:
        return _on_vectors(Tensor.matmul, lower, normal_noise(shape, loc, rng)) + loc

    def _log_prob(self, value: AnyTensor, loc: AnyTensor, lower: AnyTensor) -> AnyTensor:
        constant = _half_log_determinant(lower) + HALF_LOG_TAU * loc.shape[-1]
        return _squared_distance(lower, value - loc) * -0.5 - constant

    def _entropy(self, loc: AnyTensor, lower: AnyTensor) -> AnyTensor:
        return _half_log_determinant(lower) + (HALF_LOG_TAU + 0.5) * loc.shape[-1]

    def _mean(self, loc: AnyTensor, lower: AnyTensor) -> AnyTensor:
        return loc

    def _variance(self, loc: AnyTensor, lower: AnyTensor) -> AnyTensor:
        return lower.square().sum(-1)

    def _spread(self, parameters: Tensors, shape: Shape) -> Tensors:
        loc, lower = parameters
        return expanded(loc, shape), lower

    def _divergence(self, q: Self, own: Tensors, other: Tensors) -> AnyTensor:
        (loc, lower), (q_loc, q_lower) = own, other
        rank = max(lower.ndim, q_lower.ndim)
        lower, q_lower = (x.reshape((1,) * (rank - x.ndim) + x.shape) for x in (lower, q_lower))
        relative = _solved(q_lower, lower)
        squares = _squared_distance(q_lower, loc - q_loc) + relative.square().sum((-2, -1))
        return (squares - loc.shape[-1]) * 0.5 - _half_log_determinant(relative)
