"""A batch of sequences that are padded at their ends, as the recurrent layers take it."""

from typing import Any

from shapegrad._core.bind import bind
from shapegrad._core.primitive import Inferred
from shapegrad._core.spec import TensorSpec, same_device
from shapegrad._core.value import checked_tensor
from shapegrad._ops import create
from shapegrad._ops.keys import Bounds, at_axis, key_params
from shapegrad._ops.rows import lookup_primitive
from shapegrad._rules import dtypes
from shapegrad._rules.errors import OutOfRangeError
from shapegrad._rules.indexing import Indices
from shapegrad._rules.shapes import check_part
from shapegrad._tensor.tensor import AnyTensor


def _infer(op: str, allowed: TensorSpec, *indices: TensorSpec, layer: str, batch: int) -> Inferred:
    allowed = same_device(layer, allowed, indices[0])
    dtypes.integral(f"{layer}'s lengths", indices[0].dtype)
    check_part(layer, "lengths", indices[0].shape, (batch,))
    end: Any = allowed.shape[0]
    advice = f"does not fit sequences of {end - 1} steps: use 0 to {end - 1}"
    bounds = Bounds(0, end, lambda length: OutOfRangeError(f"{layer}: length {length} {advice}"))
    return allowed.with_shape((batch,)), key_params(at_axis(0, Indices), bounds)


# Looking each length up among the allowed ones checks it, also in a compiled function.
_CHECKED_LENGTHS = lookup_primitive("lengths", _infer)


class PaddedBatch:
    """Which steps of `(batch, length, features)` are real, given each sequence's length."""

    def __init__(self, op: str, x: AnyTensor, lengths: AnyTensor) -> None:
        batch, length = x.shape[:2]
        allowed = create.arange(length + 1, device=x.device)
        lengths = bind(
            _CHECKED_LENGTHS, allowed, checked_tensor(op, lengths), layer=op, batch=batch
        )
        steps, self._last = create.arange(length, device=x.device)[None], lengths[:, None] - 1
        self._rows = create.arange(batch, device=x.device)[:, None]
        self._is_real = steps <= self._last
        self._backwards = self._is_real.where(self._last - steps, steps)

    def filled(self, x: AnyTensor, fill: AnyTensor | float = 0) -> AnyTensor:
        return self._is_real[:, :, None].where(x, fill)

    def reversed(self, x: AnyTensor) -> AnyTensor:
        """Each sequence from its last real step to its first, with the padding still at the end."""
        return x[self._rows, self._backwards]

    def last(self, x: AnyTensor, if_empty: AnyTensor) -> AnyTensor:
        """Each sequence's last real step, as `(batch, features)`."""
        return (self._last < 0).where(if_empty, x[self._rows, self._last][:, 0])
