"""Data-parallel training on MPI. Without a launcher, a script is a world of one."""

from shapegrad.distributed._gradients import average_gradients
from shapegrad.distributed._metrics import all_reduce
from shapegrad.distributed._ranks import barrier, broadcast_parameters, rank, save, world_size

__all__ = [
    "all_reduce", "average_gradients", "barrier", "broadcast_parameters", "rank", "save",
    "world_size",
]  # fmt: skip
