"""Data-parallel training on MPI. Without a launcher, a script is a world of one."""

from shapegrad.distributed._gradients import average_gradients
from shapegrad.distributed._ranks import broadcast_parameters, rank, save, world_size

__all__ = ["average_gradients", "broadcast_parameters", "rank", "save", "world_size"]
