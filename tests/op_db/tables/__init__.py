"""Adapters, by the name of their entry. Every file here has a `DIRECT` and a `COMPOSED` table.

An adapter in `DIRECT` calls our counterpart, and at most rearranges arguments and results. One in
`COMPOSED` is what a user would write where we have no such name. Both get a sample's arguments with
our tensors and dtypes in them, and with `dim` and `keepdim` renamed to `axis` and `keepdims`.
"""

import importlib
import pkgutil

_FAMILIES = [
    importlib.import_module(f"{__name__}.{module.name}")
    for module in pkgutil.iter_modules(__path__)
    if not module.name.startswith("_")
]
DIRECT = {name: f for family in _FAMILIES for name, f in family.DIRECT.items()}
COMPOSED = {name: f for family in _FAMILIES for name, f in family.COMPOSED.items()}
ADAPTERS = DIRECT | COMPOSED
