"""`KVCache`. Its memory has one shape, and its length reaches the kernels as data, so that one
capture serves every token."""

import copy
from collections.abc import Callable, Sequence
from typing import Any, Generic, Self, TypeAlias

import numpy as np
from typing_extensions import TypeVar

from shapegrad._backends.backend import Array, Kernel, Namespace, kernel
from shapegrad._backends.cpu import CPU
from shapegrad._core.batched import is_batched
from shapegrad._core.bind import bind
from shapegrad._core.context import context, is_grad_enabled
from shapegrad._core.forward import has_tangent
from shapegrad._core.host import Write
from shapegrad._core.primitive import Call, Inferred, Primitive
from shapegrad._core.spec import TensorSpec, alike, floats, same_device, shape_of
from shapegrad._core.status import DATA, PLAIN
from shapegrad._core.tape import mark_written
from shapegrad._core.value import checked_tensor, new_tensor, type_name, view
from shapegrad._ops import arguments, create
from shapegrad._rules import dtypes, functional
from shapegrad._rules.cases import is_exploring
from shapegrad._rules.dtypes import bool_, i64
from shapegrad._rules.errors import OutOfRangeError, ShapeError, TapeError
from shapegrad._rules.symbols import DYN, Dim, Symbolic, is_below
from shapegrad._tensor.pullback import ALONGSIDE
from shapegrad._tensor.tensor import AnyTensor, Tensor
from shapegrad._types.annotations import DeviceT, DTypeT, N
from shapegrad._types.dims import Dyn
from shapegrad.nn._layer import Count, Maker, Width
from shapegrad.nn._scaled_attention import Causal, attend, checked_causal, checked_scale
from shapegrad.nn._state import Buffer

__all__ = ["KVCache"]

BatchSize = TypeVar("BatchSize", bound=int, default=Any)
Capacity = TypeVar("Capacity", bound=int, default=Any)

_START = TensorSpec((), i64, CPU)  # how many positions a cache held before the new ones


def _infer_append(
    op: str, keys: TensorSpec, values: TensorSpec, k: TensorSpec, v: TensorSpec, start: TensorSpec
) -> Inferred:
    alike(op, keys, k, v)
    functional.cache_entries(op, keys.shape, k.shape, v.shape)
    return []


@kernel("cache_append", writes=(0, 1), is_quiet=True, is_resumable=True)
def _APPEND_KERNEL(
    xp: Namespace, keys: Array, values: Array, k: Array, v: Array, start: Array
) -> None:
    places = slice(int(start), int(start) + k.shape[2])
    keys[:, :, places], values[:, :, places] = k, v


def _infer_attention(
    op: str,
    q: TensorSpec,
    keys: TensorSpec,
    values: TensorSpec,
    mask: Any,
    start: Any,
    **given: Any,
) -> Inferred:
    out = same_device(op, floats(op, q, keys), mask)
    if mask is not None:
        dtypes.attention_mask(op, out.dtype, mask.dtype)
    grouped = arguments.flag(op, "grouped", given["grouped"])
    shape = functional.cached_attention(op, q.shape, keys.shape, shape_of(mask), grouped)
    causal, scale = checked_causal(op, given["causal"])[0], checked_scale(op, given["scale"], q)
    return out.with_shape(shape), {"causal": causal, "grouped": grouped, "scale": scale}


def _with_rest_hidden(inputs: Any, causal: bool, call: Call) -> AnyTensor:
    """Attention over all the cache's memory, of which a mask hides what is not filled."""
    q, keys, values, mask, start = inputs
    count, reach = q.shape[-2], _reach(keys.shape[2], mask)
    rows = create.arange(count, device=q.device)
    last = (rows if causal else create.full_like(rows, count - 1)) + start.to(q.device)
    visible = create.arange(reach, device=q.device)[None] <= last[:, None]
    if mask is not None:
        mask, visible = mask[(None,) * (4 - mask.ndim)], visible[None, None]
        visible = visible & mask if mask.dtype is bool_ else visible.where(mask, -np.inf)
    scale, grouped = call.params["scale"], call.params["grouped"]
    return attend(
        q, keys[:, :, :reach], values[:, :, :reach], visible, False, 0, scale, None, grouped
    )


def _reach(capacity: Dim, mask: AnyTensor | None) -> Any:
    """How many positions can be attended to."""
    return capacity if mask is None or mask.shape[-1:] in ((), (1,)) else mask.shape[-1]


_APPEND = Primitive("cache_append", _infer_append, _APPEND_KERNEL, writes_first=True)
_ATTENTION = Primitive(
    "cached_attention",
    _infer_attention,
    Kernel("cached_attention"),
    decompose=_with_rest_hidden,
    optional=["mask"],
    makes_data=True,
    may_use_bf16=True,
)


class KVCache(Generic[BatchSize, Count, Capacity, Width, DTypeT, DeviceT]):
    """Holds the keys and values that one attention layer has seen, for decoding token by token.

    Pass it as `cache=` to `nn.attention` or to an attention layer, which adds the new keys and
    values and attends to all. Its memory is allocated once, and what it holds is never copied. A
    compiled function that takes it is captured once for all lengths. No gradient passes through.

    Args:
        batch_size: How many sequences are decoded together.
        num_heads: The number of heads of the keys and values. With `grouped`, the queries have
            more.
        capacity: The most positions that it can hold.
        head_dim: The width of one head.
        dtype: The dtype of the keys and values, `f32` by default.
        device: Their device, the CPU by default.

    >>> layer, cache = nn.MultiheadAttention(16, 4), nn.KVCache(1, 4, 100, 4)
    >>> prompt = layer(sg.randn((1, 5, 16)), causal=True, cache=cache)
    >>> token = layer(sg.randn((1, 1, 16)), causal=True, cache=cache)
    >>> token.shape, cache.keys.shape
    ((1, 1, 16), (1, 4, 6, 4))
    """

    batch_size: BatchSize
    num_heads: Count
    capacity: Capacity
    head_dim: Width

    def __init__(
        self,
        batch_size: int,
        num_heads: int,
        capacity: int,
        head_dim: int,
        *,
        dtype: type[DTypeT] | None = None,
        device: DeviceT | None = None,
    ) -> None:
        op = "KVCache"
        if not is_exploring():
            context.interpreter.refuse_capture(op, "a replay would keep it. Make it outside")
        shape: Any = arguments.checked_shape(op, (batch_size, num_heads, capacity, head_dim))
        self.batch_size, self.num_heads, self.capacity, self.head_dim = shape
        zero: AnyTensor = create.zeros((), Maker(op, dtype, device).dtype, device)
        self._keys, self._values = (Buffer(zero.broadcast_to(shape), False) for _ in range(2))
        self._length = 0

    @property
    def length(self) -> int:
        """How many positions it holds. A compiled function that reads this is not replayed at
        another length, so use `positions` there."""
        context.interpreter.depend_on(self, "_length")
        return self._length

    @property
    def keys(self) -> Tensor[tuple[BatchSize, Count, Dyn, Width], DTypeT, DeviceT]:
        """A view of the keys so far, `(batch_size, num_heads, length, head_dim)`."""
        return self._filled(self._keys)

    @property
    def values(self) -> Tensor[tuple[BatchSize, Count, Dyn, Width], DTypeT, DeviceT]:
        """A view of the values so far, in the shape of `keys`."""
        return self._filled(self._values)

    def positions(self, count: N) -> Tensor[tuple[N], i64, DeviceT]:
        """Returns the positions of the next tokens, for `nn.rotary` or a table of positions.

        Args:
            count: How many tokens there are.

        Returns:
            An `i64` tensor of shape `(count,)`, which counts up from `length`.

        >>> nn.KVCache(1, 2, 8, 4).positions(3).tolist()
        [0, 1, 2]
        """
        (size,), device = arguments.checked_shape("KVCache.positions", (count,)), self._keys.device
        start = self._start("KVCache.positions", size, self.capacity).to(device)
        return create.arange(size, device=device) + start

    def append(
        self,
        k: Tensor[tuple[BatchSize, Count, N, Width], DTypeT, DeviceT, Any],
        v: Tensor[tuple[BatchSize, Count, N, Width], DTypeT, DeviceT, Any],
    ) -> tuple[
        Tensor[tuple[BatchSize, Count, Dyn, Width], DTypeT, DeviceT],
        Tensor[tuple[BatchSize, Count, Dyn, Width], DTypeT, DeviceT],
    ]:
        """Adds keys and values to the cache, for attention that you compute yourself.

        Args:
            k: The new keys, `(batch_size, num_heads, count, head_dim)`.
            v: The new values, in the same shape.

        Returns:
            `keys` and `values`, each of shape `(batch_size, num_heads, length, head_dim)`. That
            shape grows, so a compiled function that calls this runs eagerly.

        >>> cache, x = nn.KVCache(1, 2, 8, 4), sg.ones((1, 2, 3, 4))
        >>> [cache.append(x, x)[0].shape for _ in range(2)]
        [(1, 2, 3, 4), (1, 2, 6, 4)]
        """
        _check_constants("KVCache.append", k, v)
        self._write("KVCache.append", k, v, self.capacity)
        keys, values = (self._filled(x, k.shape[2]) for x in (self._keys, self._values))
        self._advance(k.shape[2])
        if k._status.is_taped or v._status.is_taped:
            return keys, values
        return bind(ALONGSIDE, keys, k, name="KVCache"), bind(ALONGSIDE, values, v, name="KVCache")

    def truncate(self, length: int = 0) -> None:
        """Forgets the later positions, and keeps the memory and the captures that use it.

        Args:
            length: How many positions to keep, at most. By default the cache is emptied.

        >>> cache, x = nn.KVCache(1, 2, 8, 4), sg.ones((1, 2, 3, 4))
        >>> keys, values = cache.append(x, x)
        >>> cache.truncate(1)
        >>> cache.length
        1
        """
        kept = arguments.integer("KVCache.truncate", length, "length")
        if is_below(kept, 0):
            raise ValueError(f"KVCache.truncate: length must be at least 0, got {kept}")
        self._resize(lambda: min(self._length, kept))

    def __copy__(self) -> Self:
        """Two caches in one memory would overwrite each other's keys."""
        return copy.deepcopy(self)

    def __repr__(self) -> str:
        sizes = f"{self.batch_size}, {self.num_heads}, {self.capacity}, {self.head_dim}"
        return f"KVCache({sizes}, length={self._length})"

    def _write(self, op: str, k: AnyTensor, v: AnyTensor, reach: Dim) -> AnyTensor:
        """Writes after the last position, and gives where that was."""
        start = self._start(op, k.shape[2] if k.ndim == 4 else 0, reach)
        bind(_APPEND, self._keys, self._values, k, v, start, name=op)
        return start

    def _start(self, op: str, count: Any, reach: Any) -> AnyTensor:
        def read() -> tuple[Array, list[Write]]:
            end = self._length + count
            if is_below(self.capacity, end):
                raise OutOfRangeError(
                    f"{op}: the cache holds {self._length} of {self.capacity} positions, and has "
                    f"no room for {count} more: make it with a larger capacity, or truncate() it"
                )
            if is_below(reach, end):
                raise ShapeError(
                    f"{op}: the mask covers {reach} keys, and with the cache there are {end}: give "
                    "it a column for each of those, or for each position of the capacity"
                )
            return np.array(self._length, np.int64), []

        return new_tensor(context.interpreter.on_host(read), _START, DATA)

    def _advance(self, count: int) -> None:
        self._resize(lambda: self._length + count)

    def _resize(self, length: Callable[[], int]) -> None:
        versions = self._keys._version, self._values._version
        if not context.is_replay:  # as in `nn.summary`, which writes no buffer either
            context.interpreter.on_host(
                lambda: (None, [*mark_written(versions), (self, "_length", length())])
            )

    def _filled(self, entries: AnyTensor, more: int = 0) -> AnyTensor:
        length: Any = DYN if is_exploring() else self.length + more
        return view(entries[:, :, :length])  # as data, which a buffer is not


def _check_constants(op: str, *tensors: AnyTensor) -> None:
    status = PLAIN
    for x in tensors:
        status |= checked_tensor(op, x)._status
        if is_batched(x):
            raise TapeError(f"{op}: vmap has no cache for each example: use its batch axis instead")
    is_recorded = (status.is_transient or context.grad_mode.remembers) and is_grad_enabled()
    if (is_recorded and status.needs_grad) or (context.forwards and any(map(has_tangent, tensors))):
        raise TapeError(
            f"{op}: no gradient passes through a cache, so one would be lost: train without "
            "the cache, and decode untraced inputs"
        )


AnyCache: TypeAlias = KVCache[Any, Any, Any, Any, Any, Any]


def attend_with_cache(
    op: str,
    cache: AnyCache,
    operands: tuple[AnyTensor, AnyTensor, AnyTensor, AnyTensor | None],
    causal: Causal,
    dropout: float,
    scale: float | None = None,
    grouped: bool = False,
) -> AnyTensor:
    """Appends `k` and `v`, and attends to the whole cache. The length is updated last, so a call
    that fails leaves the cache as it was."""
    if not isinstance(cache, KVCache):
        raise TypeError(f"{op}: cache must be an nn.KVCache, got {type_name(cache)}")
    if arguments.bounded(op, "dropout", dropout, 1) and not isinstance(dropout, Symbolic):
        raise ValueError(f"{op}: a cache is for decoding, and takes no dropout: call eval() first")
    (q, k, v, mask), tensors = operands, [x for x in operands if x is not None]
    _check_constants(op, *tensors)
    functional.new_queries(op, q.shape, k.shape)
    start = cache._write(op, k, v, _reach(cache.capacity, mask))
    held = cache._keys, cache._values
    out = bind(
        _ATTENTION, q, *held, mask, start, name=op, causal=causal, grouped=grouped, scale=scale
    )
    cache._advance(k.shape[2])
    return bind(ALONGSIDE, out, *tensors, name=op)  # so that it is marked as any inference is


def per_layer_caches(op: str, caches: object, layers: int) -> Sequence[Any]:
    """The caches of a stack of layers, or `None` for each."""
    if caches is None:
        return [None] * layers
    if (
        not isinstance(caches, list | tuple)
        or len({*map(id, caches)}) != layers
        or len(caches) != layers
    ):
        raise ValueError(
            f"{op}: each of its {layers} layers needs a cache of its own: "
            f"pass [nn.KVCache(...) for _ in range({layers})]"
        )
    return caches
