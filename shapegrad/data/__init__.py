"""Batches of arrays and of datasets, and IDX files."""

from shapegrad.data._batches import batches
from shapegrad.data._idx import read_idx
from shapegrad.data._loader import Loader

__all__ = ["Loader", "batches", "read_idx"]
