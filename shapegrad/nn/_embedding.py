"""`Embedding`, and its function."""

from dataclasses import replace
from typing import Any, Generic, cast

from shapegrad._core.bind import bind
from shapegrad._core.primitive import Inferred
from shapegrad._core.spec import TensorSpec, same_device
from shapegrad._ops import arguments, create, take
from shapegrad._ops.index import name_bounds
from shapegrad._ops.keys import key_params
from shapegrad._ops.rows import lookup_primitive
from shapegrad._ops.sampling import randn
from shapegrad._rules import dtypes, indexing
from shapegrad._rules.dtypes import i64
from shapegrad._rules.indexing import Indices
from shapegrad._rules.shapes import Shape
from shapegrad._tensor.tensor import AnyTensor, Tensor
from shapegrad._types.annotations import AnyShape, Batch, D, DeviceT, DTypeT, E, IntT, P
from shapegrad.nn._layer import Builtin, Count, Maker, Width
from shapegrad.nn._state import Parameter

__all__ = ["Embedding", "embedding"]


def checked_padding(op: str, padding_idx: int | None, table: Shape) -> int | None:
    """`padding_idx` as a row of the table that is not negative, or `None`."""
    if padding_idx is None:
        return None
    row, rows = arguments.integer(op, padding_idx, "padding_idx"), table[0]
    if not -rows <= row < rows:
        raise indexing.out_of_range(f"{op}: padding_idx", row, table, 0)
    return cast(int, row + rows if row < 0 else row)


def new_table(op: str, shape: Shape, padding_idx: int | None, dtype: Any, device: Any) -> Any:
    """A parameter of standard normal rows, of which `padding_idx` is zero."""
    sizes = arguments.checked_shape(op, shape)
    checked_padding(op, padding_idx, sizes)
    make = Maker(op, dtype, device)

    def drawn() -> AnyTensor:
        rows: AnyTensor = randn(sizes, make.dtype, device)
        if padding_idx is None:
            return rows
        places = create.arange(sizes[0], device=device)
        return rows.masked_fill(places.eq(places[padding_idx]).unsqueeze(1), 0)

    return make.parameter(sizes, drawn)


def _infer(op: str, weight: TensorSpec, *indices: TensorSpec, padding_idx: int | None) -> Inferred:
    out = same_device(op, indices[0], weight).with_dtype(weight.dtype)
    dtypes.indices(op, indices[0].dtype)
    out, rows = out.with_shape(indexing.embedding(op, out.shape, weight.shape)), weight.shape[0]
    params = key_params((Indices,), name_bounds(op, rows, "entries"))
    return out, params | {"padding_idx": checked_padding(op, padding_idx, weight.shape)}


def _jvp(t: AnyTensor, indices: list[AnyTensor], padding_idx: int | None) -> AnyTensor:
    rows = bind(take.TAKE, t, *indices, key=(Indices,))
    if padding_idx is None:
        return rows
    return (indices[0].astype(i64) == padding_idx).unsqueeze(-1).where(0, rows)


EMBEDDING = replace(lookup_primitive("embedding", _infer), jvp=[_jvp, None])


def embedding(
    indices: Tensor[Any, Any, D, Any],
    weight: Tensor[Any, E, D, Any],
    padding_idx: int | None = None,
) -> Tensor[AnyShape, E, D, Any]:
    """Looks up the row of `weight` for each index.

    Args:
        indices: An `Int` tensor of any shape.
        weight: The table, of shape `(num_embeddings, embedding_dim)`.
        padding_idx: A row that gets no gradient. It is looked up like any other.

    Returns:
        A tensor of shape `(*indices.shape, embedding_dim)`, in the dtype of `weight`.

    >>> nn.embedding(sg.tensor([[0, 2]]), sg.zeros((10, 4))).shape
    (1, 2, 4)
    """
    return bind(EMBEDDING, weight, indices, padding_idx=padding_idx)


class Embedding(Builtin, Generic[Count, Width, DTypeT, DeviceT]):
    """A table of learnt vectors, which looks up a row for each index.

    `weight` has the shape `(num_embeddings, embedding_dim)`, and starts standard normal.

    Args:
        num_embeddings: The number of rows.
        embedding_dim: The width of a row.
        padding_idx: A row that starts at zero, and gets no gradient.
        dtype: The dtype of the parameters, `f32` by default.
        device: The device of the parameters, the CPU by default.

    Inputs:
        x: The indices, an `Int` tensor of any shape.

    Returns:
        A tensor of shape `(*x.shape, embedding_dim)`, in the dtype of `weight`.

    >>> table = nn.Embedding(10, 3, padding_idx=0)
    >>> rows = table(sg.tensor([[7, 0]]))
    >>> rows.shape, rows[0, 1].tolist()
    ((1, 2, 3), [0.0, 0.0, 0.0])
    """

    num_embeddings: Count
    embedding_dim: Width

    def __init__(
        self,
        num_embeddings: int,
        embedding_dim: int,
        padding_idx: int | None = None,
        *,
        dtype: type[DTypeT] | None = None,
        device: DeviceT | None = None,
    ) -> None:
        self._take(num_embeddings, embedding_dim)
        self.padding_idx = padding_idx
        self.weight: Parameter[tuple[Count, Width], DTypeT, DeviceT] = new_table(
            self._op, (self.num_embeddings, self.embedding_dim), padding_idx, dtype, device
        )

    def __call__(
        self, x: Tensor[tuple[*Batch], IntT, DeviceT, P]
    ) -> Tensor[tuple[*Batch, Width], DTypeT, DeviceT, P]:
        return bind(EMBEDDING, self.weight, x, name=self._op, padding_idx=self.padding_idx)
