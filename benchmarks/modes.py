"""Where a peer has two ways to run a model, both are timed, and the faster one counts."""

import statistics

from architectures import Model, is_convolutional
from timing import Processes

# The name of a contender's second mode is its own name and one of these.
CHANNELS_LAST = ", channels_last"
FUSED_ATTENTION = ", Attention operator"


def applicable(contenders: Processes, model: Model) -> Processes:
    useless = FUSED_ATTENTION if is_convolutional(model) else CHANNELS_LAST
    return {name: process for name, process in contenders.items() if not name.endswith(useless)}


def keep_faster(rounds: dict[str, list[float]], name: str, mode: str = CHANNELS_LAST) -> str:
    """Leaves the times of the faster mode under `name`, and says which mode that is."""
    other = rounds.pop(name + mode, None)
    if other is None or statistics.median(other) >= statistics.median(rounds[name]):
        return "default"
    rounds[name] = other
    return mode.removeprefix(", ")
