"""Embedding."""

from typing import Any, Generic

from shapegrad._ops import index
from shapegrad._tensor import create
from shapegrad._tensor.annotations import AnyShape, Batch, D, DeviceT, DTypeT, E, IntT, P
from shapegrad._tensor.tensor import AnyTensor, Tensor, unwrap
from shapegrad.nn._layer import Builtin, Count, Maker, Width
from shapegrad.nn._state import Parameter


def embedding(
    indices: Tensor[Any, Any, D, Any],
    weight: Tensor[Any, E, D, Any],
    padding_idx: int | None = None,
) -> Tensor[AnyShape, E, D, Any]:
    """The row of `weight` for each index. The row `padding_idx` gets no gradient.

    >>> nn.embedding(sg.tensor([[0, 2]]), sg.zeros((10, 4))).shape
    (1, 2, 4)
    """
    op = "embedding"
    return Tensor(index.embedding(unwrap(op, indices), unwrap(op, weight), padding_idx))


class Embedding(Builtin, Generic[Count, Width, DTypeT, DeviceT]):
    """A row of `weight` for each index. The rows start standard normal, and `padding_idx` zero."""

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
        rows: AnyTensor = create.randn(
            (self.num_embeddings, self.embedding_dim), Maker(self._op, dtype, device).dtype, device
        )
        self.padding_idx = padding_idx
        if padding_idx is not None:
            places = create.arange(self.num_embeddings, device=device)
            rows = rows.masked_fill(places.eq(places[padding_idx]).unsqueeze(1), 0)
        self.weight: Parameter[tuple[Count, Width], DTypeT, DeviceT] = Parameter(rows)

    def __call__(
        self, x: Tensor[tuple[*Batch], IntT, DeviceT, P]
    ) -> Tensor[tuple[*Batch, Width], DTypeT, DeviceT, P]:
        return Tensor(
            index.embedding(unwrap(self._op, x), self.weight._value, self.padding_idx, self._op)
        )
