"""A rule for each operation on tensors. Each checks in the order that the run time does."""

from shapegrad.mypy import _names
from shapegrad.mypy._call import Rule
from shapegrad.mypy._operations import (
    create,
    elementwise,
    functional,
    indexing,
    losses,
    movement,
    products,
    reductions,
    selection,
    tapes,
)

# The functions in each file of `_tensor`, which are also methods unless they are listed below.
_FAMILIES = {
    "indexing": indexing.RULES,
    "movement": movement.RULES,
    "products": products.RULES,
    "reductions": reductions.RULES,
    "selection": selection.RULES,
}
_ONLY_FUNCTIONS = ("concat", "stack", "einsum")
_METHODS = (
    {
        op: rule
        for rules in _FAMILIES.values()
        for op, rule in rules.items()
        if op not in _ONLY_FUNCTIONS
    }
    | elementwise.METHODS
    | indexing.METHODS
    | tapes.METHODS
    | {"__matmul__": products.RULES["matmul"]}
)

RULES: dict[str, Rule] = {
    **{f"{_names.TENSOR}.{name}": rule for name, rule in _METHODS.items()},
    **{
        f"{_names.SURFACE}.{file}.{name}": rule
        for file, rules in (
            _FAMILIES | {"create": create.RULES, "derivatives": tapes.RULES}
        ).items()
        for name, rule in rules.items()
    },
    **{f"{_names.NN}.{name}": rule for name, rule in (functional.RULES | losses.RULES).items()},
    **create.SIZES,
}
