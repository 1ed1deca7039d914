"""What the follower knows of a tensor, a layer or a set of gradients, beyond the object itself."""

from dataclasses import dataclass, replace
from enum import IntEnum
from typing import Any

from shapegrad._backends.backend import ANY_DEVICE, Backend
from shapegrad._core.abstract import abstract_tensor
from shapegrad._core.spec import TensorSpec, spec_of
from shapegrad._core.value import alias
from shapegrad._follow.defaults import Defaults
from shapegrad._follow.findings import Cause, Site
from shapegrad._follow.values import Doubt, Either, Fork, Unknown, hidden_size
from shapegrad._rules.dtypes import DType


class TapeDoubt(IntEnum):
    NONE = 0
    OPERATIONS = 1  # its tape may hold other operations than those that were followed
    TRACED = 2  # it is not even known whether it is on a tape


@dataclass(frozen=True, slots=True)
class Provenance:
    source: Site | None = None  # where a layer was made, or a tensor got its shape and dtype
    defaults: Defaults = ()
    tape_doubt: TapeDoubt = TapeDoubt.NONE
    is_symbolic: bool = False  # a layer, some size of which is not a number
    has_examples: bool = False  # gradients, to which `vmap` has added an axis
    layer: Cause | None = None  # where the layer that gave a tensor its shape was made
    off_tape: Site | None = None  # where a value was first computed from a parameter off the tape


_NOTHING = Provenance()
_known: dict[int, tuple[object, Provenance]] = {}  # it holds each object, so that its id stays

# In the order in which their errors are most likely to make sense to a reader.
RANKS = (2, 4, 3, 1, 5, 6, 0)


def clear() -> None:
    _known.clear()


def of(x: object) -> Provenance:
    found = _known.get(id(x))
    return _NOTHING if found is None else found[1]


def remember(x: Any, provenance: Provenance) -> Any:
    _known[id(x)] = x, provenance
    return x


def doubt_tape(x: object, doubt: TapeDoubt) -> None:
    remember(x, replace(of(x), tape_doubt=max(doubt, of(x).tape_doubt)))


def with_spec(x: Any, spec: TensorSpec) -> Any:
    """A tensor that takes the place of `x`, on its tape."""
    twin = alias(x, x._status, x._node)
    twin._spec = spec
    return remember(twin, of(x))


def any_shape(cause: Cause, length: Any = None) -> Either:
    """A shape of each rank. All have the same first size, and the same sizes from the end."""
    first = hidden_size(cause) if length is None else length
    rest = [hidden_size(cause) for _ in range(max(RANKS) - 1)]
    shapes = {rank: (first, *rest[len(rest) - rank + 1 :]) if rank else () for rank in RANKS}
    return Either(Fork(frozenset(RANKS), Doubt.RANK, cause), dict(shapes.items()))


def new_tensor(shape: Any, dtype: type[DType], backend: Backend, provenance: Provenance) -> Any:
    if isinstance(shape, Either):
        made = {k: new_tensor(x, dtype, backend, provenance) for k, x in shape.options.items()}
        return Either(shape.fork, made)
    return remember(abstract_tensor(spec_of(tuple(shape), dtype, backend)), provenance)


def as_tensor(x: Unknown) -> Any:
    """What is known of it, given that it is a tensor."""
    doubtful = Provenance(tape_doubt=TapeDoubt.TRACED)
    return x.cached("tensor", lambda: new_tensor(any_shape(x.cause), DType, ANY_DEVICE, doubtful))
