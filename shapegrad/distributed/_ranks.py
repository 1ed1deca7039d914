"""Who this process is, and what the first rank does for all."""

from collections.abc import Iterable

import numpy as np

from shapegrad._backends.world import world
from shapegrad._core.context import meet_ranks
from shapegrad._io import checkpoints
from shapegrad._io.replacing import PathLike
from shapegrad._ops import create, random
from shapegrad._rules.errors import CheckpointError
from shapegrad._rules.shapes import show
from shapegrad._tensor.tensor import AnyTensor
from shapegrad.nn._module import Module, check_module
from shapegrad.nn._state import State
from shapegrad.optim._optimizer import Optimizer


def rank() -> int:
    """This process's number, from 0."""
    return world().rank


def world_size() -> int:
    """How many processes there are."""
    return world().size


def barrier() -> None:
    """Returns once every rank has called it, as after one of them has written a file.

    >>> sg.distributed.barrier()  # in a world of one, at once
    """
    meet_ranks("barrier")


def described(named: Iterable[tuple[str, AnyTensor]]) -> list[str]:
    return [f"{name} of {x.dtype} {show(x.shape)}" for name, x in named]


def broadcast_parameters(model: Module) -> None:
    """Gives every rank the parameters and buffers of rank 0. Every rank must call it."""
    op = "broadcast_parameters"
    check_module(op, model)
    named = [(name, x) for name, x in model._find() if isinstance(x, State)]
    meet_ranks(op, described(named))
    for _, state in named if world_size() > 1 else ():
        array = np.array(state.numpy())
        world().broadcast(array)
        state.assign(create.from_host(op, array, state.dtype, state._spec.backend))


def save(
    path: PathLike, model: Module, optimizer: Optimizer | None = None, trainable_only: bool = False
) -> None:
    """`sg.save`, by rank 0 alone. Every rank must call it, and then finds the file there.

    With an optimizer, the file has each rank's random numbers.
    """
    meet_ranks("distributed.save")
    streams = world().gather(random.stream())
    try:
        if rank() == 0:
            checkpoints.save_with_streams(path, model, optimizer, trainable_only, streams)
    except Exception as error:
        world().from_first(str(error))
        raise
    if (failure := world().from_first(None)) is not None:
        raise CheckpointError(f"on rank 0: {failure}")
