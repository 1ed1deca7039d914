"""What the follower calls in place of Python's, NumPy's and some of the library's functions.

Importing a module here registers its models.
"""

from shapegrad._follow.models import (
    array_methods,
    array_random,
    arrays,
    builtin,
    command_line,
    containers,
    datasets,
    derivatives,
    einops,
    iteration,
    layers,
    loader,
    numbers,
    pretrained,
    records,
    standard,
    tensors,
    training,
    transformer_stacks,
    updates,
    vmap,
    with_parameters,
)

__all__ = [
    "array_methods",
    "array_random",
    "arrays",
    "builtin",
    "command_line",
    "containers",
    "datasets",
    "derivatives",
    "einops",
    "iteration",
    "layers",
    "loader",
    "numbers",
    "pretrained",
    "records",
    "standard",
    "tensors",
    "training",
    "transformer_stacks",
    "updates",
    "vmap",
    "with_parameters",
]
