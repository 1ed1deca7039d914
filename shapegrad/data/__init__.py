"""Batches, and IDX files."""

from shapegrad.data._batches import batches
from shapegrad.data._idx import read_idx

__all__ = ["batches", "read_idx"]
