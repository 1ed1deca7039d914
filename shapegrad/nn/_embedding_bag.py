"""`EmbeddingBag`, and its function."""

from typing import Any, Generic, Literal, TypeAlias

from shapegrad._core.bind import bind, bind_several
from shapegrad._ops import arguments
from shapegrad._rules.cases import is_exploring
from shapegrad._rules.dtypes import i32, i64, u8
from shapegrad._tensor.tensor import AnyTensor, Tensor
from shapegrad._types.annotations import D, DeviceT, DTypeT, E, K
from shapegrad.nn._bags import BAG_MAXIMA, BAG_SUMS
from shapegrad.nn._embedding import new_table
from shapegrad.nn._layer import Builtin, Count, Flag, Width
from shapegrad.nn._state import Parameter

__all__ = ["EmbeddingBag", "embedding_bag"]

Mode: TypeAlias = Literal["sum", "mean", "max"]


def _checked_mode(op: str, mode: Mode) -> Mode:
    if mode not in ("sum", "mean", "max"):
        raise ValueError(f"{op}: mode must be 'sum', 'mean' or 'max', got {mode!r}")
    return mode


def _widened(x: Any) -> Any:
    return x.astype(i64) if isinstance(x, Tensor) and x._spec.dtype in (i32, u8) else x


def _reduced(
    op: str, weight: AnyTensor, indices: Any, offsets: Any, scales: Any, mode: Mode, **params: Any
) -> AnyTensor:
    if _checked_mode(op, mode) != "sum" and scales is not None:
        raise ValueError(f"{op}: per_sample_weights need mode='sum', got {mode!r}")
    inputs = weight, _widened(indices), _widened(offsets)
    if mode == "max":
        return bind_several(BAG_MAXIMA, *inputs, name=op, **params)[0]
    return bind(BAG_SUMS, *inputs, scales, name=op, is_mean=mode == "mean", **params)


def embedding_bag(
    indices: Tensor[Any, Any, D, Any],
    weight: Tensor[tuple[Any, K], E, D, Any],
    offsets: Tensor[Any, Any, D, Any] | None = None,
    *,
    mode: Mode = "mean",
    per_sample_weights: Tensor[Any, E, D, Any] | None = None,
    include_last_offset: bool = False,
    padding_idx: int | None = None,
) -> Tensor[tuple[Any, K], E, D, Any]:
    """Computes the sum, the mean or the maximum of the rows of `weight` in each bag of indices.

    Args:
        indices: An `Int` tensor of shape `(bags, length)`. With `offsets`, all bags in one vector.
        weight: The `Float` table, of shape `(num_embeddings, embedding_dim)`. Its gradient holds
            only the rows that were read.
        offsets: Where each bag starts, ascending from 0: an `Int` tensor of shape `(bags,)`.
        mode: `"sum"`, `"mean"` or `"max"`.
        per_sample_weights: A factor for each index, in the shape of `indices`. Only for `"sum"`.
        include_last_offset: Whether `offsets` has one more element, where the last bag ends.
        padding_idx: An index that counts as absent, also in a mean.

    Returns:
        A tensor of shape `(bags, embedding_dim)`. An empty bag gives zeros.

    >>> table = sg.tensor([[1.0], [2.0], [4.0]])
    >>> nn.embedding_bag(sg.tensor([0, 1, 2]), table, sg.tensor([0, 2, 2])).tolist()
    [[1.5], [0.0], [4.0]]
    """
    op = "embedding_bag"
    has_end = arguments.flag(op, "include_last_offset", include_last_offset)
    inputs = weight, indices, offsets, per_sample_weights
    return _reduced(op, *inputs, mode, has_end=has_end, padding_idx=padding_idx)


class EmbeddingBag(Builtin, Generic[Count, Width, Flag, DTypeT, DeviceT]):
    """A table of learnt vectors, which reduces the rows of each bag of indices to one.

    `weight` has the shape `(num_embeddings, embedding_dim)`, and starts standard normal.

    Args:
        num_embeddings: The number of rows.
        embedding_dim: The width of a row.
        mode: `"sum"`, `"mean"` or `"max"`.
        include_last_offset: Whether `offsets` has one more element, where the last bag ends.
        padding_idx: An index that counts as absent, also in a mean. Its row starts at zero.
        dtype: The dtype of the parameters, `f32` by default.
        device: The device of the parameters, the CPU by default.

    Inputs:
        x: The `Int` indices, of shape `(bags, length)`. With `offsets`, all the bags in one vector.
        offsets: Where each bag starts, ascending from 0: an `Int` tensor of shape `(bags,)`.
        per_sample_weights: A factor for each index, in the shape of `x`. Only for `"sum"`.

    Returns:
        A tensor of shape `(bags, embedding_dim)`. An empty bag gives zeros.

    >>> bags = nn.EmbeddingBag(100, 8, mode="sum")
    >>> bags(sg.tensor([4, 2, 7, 7, 1]), sg.tensor([0, 2])).shape
    (2, 8)
    """

    num_embeddings: Count
    embedding_dim: Width
    include_last_offset: Flag

    def __init__(
        self,
        num_embeddings: int,
        embedding_dim: int,
        *,
        mode: Mode = "mean",
        include_last_offset: bool = False,
        padding_idx: int | None = None,
        dtype: type[DTypeT] | None = None,
        device: DeviceT | None = None,
    ) -> None:
        self._take(num_embeddings, embedding_dim, include_last_offset)
        self.mode, self.padding_idx = _checked_mode(self._op, mode), padding_idx
        self.weight: Parameter[tuple[Count, Width], DTypeT, DeviceT] = new_table(
            self._op, (self.num_embeddings, self.embedding_dim), padding_idx, dtype, device
        )

    def __call__(
        self,
        x: Tensor[Any, Any, DeviceT, Any],
        offsets: Tensor[Any, Any, DeviceT, Any] | None = None,
        per_sample_weights: Tensor[Any, DTypeT, DeviceT, Any] | None = None,
    ) -> Tensor[tuple[Any, Width], DTypeT, DeviceT, Any]:
        # The checker makes this layer without its mode, which decides no shape.
        mode = "sum" if is_exploring() and per_sample_weights is not None else self.mode
        params = {"has_end": self.include_last_offset, "padding_idx": self.padding_idx}
        return _reduced(self._op, self.weight, x, offsets, per_sample_weights, mode, **params)
