"""The speed and the memory that the project aims for, and how a table marks them."""

import math
from typing import NamedTuple


class StepTarget(NamedTuple):
    """Eager PyTorch's time over ours, and the compiled step's share of the best large product."""

    eager: float
    compiled: float
    share: float | None = None


# An odd workload has the target of its twin.
STEPS = {
    "tiny": StepTarget(3, 12),
    "cell": StepTarget(1.2, 20),
    "pinn": StepTarget(1.3, 4),
    "mlp": StepTarget(1.5, 2, 0.70),
    "cnn": StepTarget(2, 3, 0.70),
    "resnet": StepTarget(2, 2.5, 0.70),
    "unet": StepTarget(2, 2.5, 0.70),
    "mobilenet": StepTarget(2, 3),
    "gpt": StepTarget(1.5, 2, 0.75),
    "llama": StepTarget(1.5, 2, 0.75),
    "lstm": StepTarget(1.5, 2, 0.75),
    "heads": StepTarget(1.2, 1.3, 0.85),
    "large": StepTarget(1.2, 1.3, 0.85),
    "gnn": StepTarget(3, 5),
}

# These are lower bounds on another time over ours.
OTHER_COMPILERS = 1.0
LARGE_PRODUCTS = 1.0
ONNX_RUNTIME = 1.0
TRANSFORMERS = 1.5
BF16_OVER_F32 = 1.4
BF16_OVER_AUTOCAST = 2.0

# These are upper bounds.
RAGGED_COMPILED_OVER_EAGER = 1.1
EDITOR_SECONDS = 1.0
MEMORY_OVER_PYTORCH = 0.6
LOADING_OVER_FILE = 1.25  # the peak memory of loading a model, over the size of its file


def of_step(name: str) -> StepTarget:
    return STEPS[name.removesuffix("-odd")]


def at_least(value: float, target: float | None, spec: str = ".2f") -> str:
    """The value, and whether it meets its target. NaN stands for a contender that was left out."""
    if math.isnan(value):
        return ""
    if target is None:
        return f"{value:{spec}}"
    return f"{value:{spec}} {'met' if value >= target else 'MISSED'} ({target:{spec}})"


def at_most(value: float, target: float) -> str:
    return f"{value:.2f} {'met' if value <= target else 'MISSED'} ({target:.2f})"
