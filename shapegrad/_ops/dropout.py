"""Dropout. Each element's fate follows from the draw and its position, so no mask is kept."""

import math

from shapegrad._autodiff.record import record
from shapegrad._autodiff.value import Value
from shapegrad._backends.backend import Array, Namespace, kernel
from shapegrad._ops import operands
from shapegrad._ops.random import Draw, Rng, draw
from shapegrad._rules import dtypes

_ROTATIONS = (13, 15, 26, 6, 17, 29, 16, 24)


def threefry(key: tuple[int, int], low: Array, high: Array) -> Array:
    """The first word of Threefry-2x32 with 20 rounds (Salmon et al., 2011), for `uint32` arrays."""
    keys = (*key, key[0] ^ key[1] ^ 0x1BD11BDA)
    low, high = low + keys[0], high + keys[1]
    for block in range(1, 6):
        for by in _ROTATIONS[:4] if block % 2 else _ROTATIONS[4:]:
            low = low + high
            high = (high << by | high >> 32 - by) ^ low
        low, high = low + keys[block % 3], high + (keys[(block + 1) % 3] + block) % 2**32
    return low


@kernel("dropout")
def _DROPOUT(xp: Namespace, x: Array, drawn: Draw, p: float) -> Array:
    places = xp.arange(x.size, dtype=xp.uint64)
    key = int(drawn[0]), int(drawn[1])
    words = threefry(key, places.astype(xp.uint32), (places >> 32).astype(xp.uint32))
    kept = (words >> 8 >= math.ceil(p * 2**24)).reshape(x.shape)
    return xp.where(kept, x * (1 / (1 - p) if p < 1 else 0), 0)


def dropped(x: Value, drawn: Draw | None, p: float) -> Value:
    """One draw of dropout is linear and elementwise, so it is its own derivative."""
    if drawn is None:
        return x
    out = Value(x.backend.run(_DROPOUT, x.data, drawn, p), x.backend)
    return record("dropout", out, (x, lambda g: dropped(g, drawn, p)))


def dropout(x: Value, p: float, training: bool, rng: Rng | None) -> Value:
    dtypes.floating("dropout", x.dtype)
    p = operands.bounded("dropout", "p", p, 1)
    is_on = operands.flag("dropout", "training", training) and p
    return dropped(x, draw("dropout", rng) if is_on else None, p)
