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
    """Returns this process's number among the MPI ranks.

    Returns:
        An int from 0 to `world_size() - 1`. Without a launcher such as `mpirun`, it is 0.

    >>> if sg.distributed.rank() == 0:
    ...     print("only one process logs")
    only one process logs
    """
    return world().rank


def world_size() -> int:
    """Returns the number of MPI ranks.

    Returns:
        The number of processes. Without a launcher such as `mpirun`, it is 1.

    >>> sg.distributed.world_size()
    1
    """
    return world().size


def barrier() -> None:
    """Waits until every rank has called it, such as before reading a file that one of them wrote.

    >>> sg.distributed.barrier()  # a single process does not wait
    """
    meet_ranks("barrier")


def described(named: Iterable[tuple[str, AnyTensor]]) -> list[str]:
    return [f"{name} of {x.dtype} {show(x.shape)}" for name, x in named]


def broadcast_parameters(model: Module) -> None:
    """Copies the parameters and buffers of rank 0 to all the ranks. Every rank must call it.

    Args:
        model: The module, which is changed in place. Its parameters and buffers must have the same
            names, shapes and dtypes on every rank.

    >>> model = nn.Linear(3, 2)  # each rank may have drawn other initial weights
    >>> sg.distributed.broadcast_parameters(model)
    """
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
    """Writes a checkpoint as `sg.save` does, but on rank 0 alone. Every rank must call it.

    It returns once the file is there. If the write fails, every rank raises an error.

    Args:
        path: The file. Its format is `.npz` if it has that suffix, and otherwise safetensors.
        model: The module, of which rank 0's copy is saved.
        optimizer: One whose parameters are all in the model. With it, the file also holds the state
            of each rank's random numbers.
        trainable_only: Whether to leave out frozen parameters and unchanged buffers, as in
            `sg.save`.

    >>> sg.distributed.save("model.safetensors", nn.Linear(3, 2))
    >>> sorted(sg.load_tensors("model.safetensors"))
    ['bias', 'weight']
    """
    meet_ranks("distributed.save")
    streams = world().all_gather(random.stream())
    try:
        if rank() == 0:
            checkpoints.save_with_streams(path, model, optimizer, trainable_only, streams)
    except Exception as error:
        world().broadcast_object(str(error))
        raise
    if (failure := world().broadcast_object(None)) is not None:
        raise CheckpointError(f"on rank 0: {failure}")
