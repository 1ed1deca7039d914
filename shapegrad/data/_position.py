"""Where a loader stands, and the dict in which that is saved."""

import operator
from collections.abc import Mapping
from dataclasses import asdict, dataclass, fields
from typing import Any

from shapegrad._rules.errors import CheckpointError
from shapegrad.data._plan import Plan

SEEDS = 2**53  # so that every reader of JSON keeps a seed exact

# A position means the same with any `workers` and `shard`, but not with other values of these.
_SETTINGS = "length", "batch_size", "shuffle", "drop_last"


@dataclass(frozen=True)
class Position:
    epoch: int = 0  # the one that is under way, or else the next
    batch: int = 0  # how many of its batches the caller has taken
    seed: int | None = None  # of the epoch that is under way, if one is
    next_seed: int | None = None  # of the next one to start, unless that is to be drawn


def to_state(position: Position, plan: Plan) -> dict[str, Any]:
    return asdict(position) | {name: getattr(plan, name) for name in _SETTINGS}


def from_state(state: Mapping[str, Any], plan: Plan) -> Position:
    op, fix = "Loader.load_state_dict", "pass what Loader.state_dict() gave"
    names = [field.name for field in fields(Position)]
    if not isinstance(state, Mapping):
        raise CheckpointError(f"{op}: expected a dict, got {type(state).__name__}: {fix}")
    if missing := [name for name in (*names, *_SETTINGS) if name not in state]:
        raise CheckpointError(f"{op}: the state has no {', '.join(missing)}: {fix}")
    for name in _SETTINGS:
        if state[name] != getattr(plan, name):
            raise CheckpointError(
                f"{op}: the state is from a loader with {name}={state[name]!r}, and this one has "
                f"{name}={getattr(plan, name)}: make the loader as it was, or start a new epoch "
                "without the state"
            )

    def checked(name: str, limit: int) -> Any:
        value = state[name]
        if value is None and name.endswith("seed"):
            return None
        if not hasattr(value, "__index__") or not 0 <= operator.index(value) < limit:
            raise CheckpointError(f"{op}: {name} cannot be {value!r}: {fix}")
        return operator.index(value)

    batches = 0 if state["seed"] is None else len(plan)
    return Position(*(checked(name, batches + 1 if name == "batch" else SEEDS) for name in names))
