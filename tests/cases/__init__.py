"""The tables of operations and layers. A row drives every comparison: with finite differences,
between the devices, dtypes and layouts, with PyTorch, and between the checker and the run time.

Each file here holds the rows of one family, in `CASES` and `LAYER_CASES`.
"""

import importlib
import pkgutil

_FAMILIES = [importlib.import_module(x.name) for x in pkgutil.iter_modules(__path__, "cases.")]

CASES = [case for family in _FAMILIES for case in getattr(family, "CASES", [])]
LAYER_CASES = [case for family in _FAMILIES for case in getattr(family, "LAYER_CASES", [])]
