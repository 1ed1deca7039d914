"""The operations that are timed. Each file here lists those of one family, in `OPERATIONS`."""

import importlib
import pkgutil

from timed.operation import Operation

OPERATIONS: list[Operation] = [
    operation
    for family in pkgutil.iter_modules(__path__, "timed.")
    for operation in getattr(importlib.import_module(family.name), "OPERATIONS", [])
]
