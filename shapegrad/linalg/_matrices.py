"""The shape rules and the small steps that the operations on matrices share."""

from __future__ import annotations

from collections.abc import Sequence

from shapegrad._core.primitive import Primitive
from shapegrad._core.spec import TensorSpec, floats
from shapegrad._ops.families import no_slope
from shapegrad._ops.join import concat
from shapegrad._rules import shapes
from shapegrad._rules.dtypes import DType, f32, f64
from shapegrad._rules.errors import ShapeError
from shapegrad._rules.symbols import Dim, differ
from shapegrad._types.annotations import AnyTensor

EPSILON: dict[type[DType], float] = {f32: 2.0**-23, f64: 2.0**-52}


def matrices(op: str, a: TensorSpec) -> TensorSpec:
    """`a`, checked to be `Float` and of shape `(..., m, n)`."""
    shapes.matrices(op, floats(op, a).shape)
    return a


def square(op: str, a: TensorSpec) -> TensorSpec:
    """`a`, checked to be `Float` and of shape `(..., n, n)`."""
    *batch, rows, columns = matrices(op, a).shape
    if differ(rows, columns):
        raise ShapeError(
            f"{op}: needs a square matrix, or a batch of them, got {shapes.show(a.shape)}"
        )
    size = shapes.better_known(rows, columns)
    return a.with_shape((*batch, size, size))


# The same checks, for a function that is composed of others.
MATRICES = Primitive("matrices", matrices).checks()
SQUARE = Primitive("square", square).checks()


def shorter_side(a: TensorSpec) -> Dim:
    rows, columns = a.shape[-2:]
    side: Dim = rows if rows <= columns else columns
    return side


def transposed(a: AnyTensor) -> AnyTensor:
    return a.transpose(-2, -1)


def symmetric_part(a: AnyTensor) -> AnyTensor:
    return (a + transposed(a)) * 0.5


def antisymmetric_part(a: AnyTensor) -> AnyTensor:
    return (a - transposed(a)) * 0.5


def mirrored(a: AnyTensor) -> AnyTensor:
    """The symmetric matrix with the lower triangle of `a`."""
    return a.tril() + transposed(a.tril(-1))


def gradients_or_zeros(
    grads: list[AnyTensor | None], outputs: Sequence[AnyTensor]
) -> list[AnyTensor]:
    """The outputs' gradients, with zeros for those that the loss did not reach."""
    some = next(g for g in grads if g is not None)
    return [
        no_slope(some, x._spec) if g is None else g for g, x in zip(grads, outputs, strict=True)
    ]


# A complete basis has more columns than the `count` that the matrix determines. The derivatives
# take those others to stay orthogonal to the first ones, and not to turn among themselves.


def completed_tangent(tangent: AnyTensor, basis: AnyTensor) -> AnyTensor:
    """The tangent of all the columns of `basis`, from that of its first ones."""
    count = tangent.shape[-1]
    if count == basis.shape[-1]:
        return tangent
    return concat([tangent, -basis[..., :count] @ (transposed(tangent) @ basis[..., count:])], -1)


def reduced_gradient(grad: AnyTensor, basis: AnyTensor, count: int) -> AnyTensor:
    """The transpose of `completed_tangent`."""
    if count == basis.shape[-1]:
        return grad
    turned = transposed(grad[..., count:]) @ basis[..., :count]
    return grad[..., :count] - basis[..., count:] @ turned
