"""Compares the types of tensors as mypy prints them in its messages."""

import ast
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from shapegrad._rules import shapes, symbols
from shapegrad._rules.shapes import Shape
from shapegrad._rules.symbols import DYN, ELIDED, Dim
from shapegrad.mypy._codec import ARITHMETIC

_ARITHMETIC = {name.rpartition(".")[2]: operation for name, operation in ARITHMETIC.items()}
_PARTS = ("shape", "dtype", "device", "tape")
_TENSORS = {"Tensor", "Parameter", "Buffer"}
_OFF_TAPE = ast.Name("NoneTape")


@dataclass
class Comparison:
    known: Mapping[str, Dim] = field(default_factory=dict)  # what a guard says of each name

    def difference(self, got: ast.expr, wanted: ast.expr) -> str | None:
        """The first thing that is wrong with a tensor, also inside a tuple, a list or a union."""
        expected = [x for x in members(wanted) if ast.unparse(x) != "None"]
        if len(expected) != 1:
            return None
        kind, theirs = _generic(expected[0])
        for name, ours in map(_generic, members(got)):
            if {name, kind} <= _TENSORS and min(len(ours), len(theirs)) >= 3:
                found = self._parts(ours, theirs)
            elif name == kind == "tuple" and len(ours) == len(theirs):
                inner = map(self.difference, ours, theirs)
                found = [x and f", item {position}{x}" for position, x in enumerate(inner)]
            elif name == "list" and kind in ("list", "Sequence"):
                found = list(map(self.difference, ours, theirs))
            else:
                return None
            if difference := next(filter(None, found), None):
                return difference
        return None

    def fits(self, got: ast.expr, wanted: ast.expr) -> bool:
        """Whether the rules accept it. As for an operand, a union with a member that is unknown
        wherever the others differ is taken as that member: a loop leaves such unions."""
        options = members(got)
        for wide in options:
            others = [x for x in options if _unknowns(x) < _unknowns(wide) and self._fits(x, wide)]
            options = [x for x in options if x not in others]
        return all(any(self._fits(x, y) for y in members(wanted)) for x in options)

    def _fits(self, got: ast.expr, wanted: ast.expr) -> bool:
        (name, ours), (kind, theirs) = _generic(got), _generic(wanted)
        if name in _TENSORS and kind in (name, "Tensor") and min(len(ours), len(theirs)) >= 3:
            return not any(self._parts(ours, theirs))
        if name == kind and name in ("tuple", "list") and ours and len(ours) == len(theirs):
            return all(map(self.fits, ours, theirs))
        return ast.unparse(got) == ast.unparse(wanted)

    def _parts(self, ours: Sequence[ast.expr], theirs: Sequence[ast.expr]) -> list[str | None]:
        return list(map(self._part, _PARTS, (*ours, _OFF_TAPE), (*theirs, _OFF_TAPE)))

    def _part(self, part: str, got: ast.expr, wanted: ast.expr) -> str | None:
        ours, theirs = ast.unparse(got), ast.unparse(wanted)
        if ours == theirs or {ours, theirs} & {"Any", "tuple[Any, ...]", *self.known}:
            return None
        if part == "shape":
            if shapes.agree(self._shape(got), self._shape(wanted)):
                return None
            ours, theirs = shapes.show(self._shape(got)), shapes.show(self._shape(wanted))
        return f": expected {part} {theirs}, got {ours}"

    def _shape(self, typ: ast.expr) -> Shape:
        name, items = _generic(typ)
        if name != "tuple":
            return (symbols.named(f"*{name}", name),)
        is_open = items and ast.unparse(items[-1]) == "..."
        return (ELIDED,) if is_open else tuple(map(self._size, items))

    def _size(self, typ: ast.expr) -> Dim:
        name, arguments = _generic(typ)
        if _is_number(typ):
            return int(ast.unparse(arguments[0]))
        if name in _ARITHMETIC and len(arguments) == 2:
            return _ARITHMETIC[name](*map(self._size, arguments))
        if name.startswith("*tuple"):
            return ELIDED
        return DYN if name in ("Any", "int") else self.known.get(name, symbols.named(name, name))


def differ_in_numbers(got: ast.expr, wanted: ast.expr, against_numbers: bool = False) -> bool:
    """Whether two types are the same, except where one has a number and the other a name."""
    (name, ours), (kind, theirs) = _generic(got), _generic(wanted)
    if "Any" in (name, kind) or ast.unparse(got) == ast.unparse(wanted):
        return True
    if name == kind == "Literal":
        return against_numbers and _is_number(got) and _is_number(wanted)
    if _is_number(got) or _is_number(wanted):
        return name not in ("None", "str") and kind not in ("None", "str")
    if (name != kind and (name not in _TENSORS or kind != "Tensor")) or len(ours) != len(theirs):
        return False
    pairs = zip(ours, theirs, strict=True)
    return bool(ours) and all(differ_in_numbers(*pair, against_numbers) for pair in pairs)


def _is_number(typ: ast.expr) -> bool:
    name, arguments = _generic(typ)
    return name == "Literal" and ast.unparse(arguments[0]).lstrip("-").isdecimal()


def members(typ: ast.expr) -> list[ast.expr]:
    is_union = isinstance(typ, ast.BinOp) and isinstance(typ.op, ast.BitOr)
    return (
        [*members(typ.left), *members(typ.right)]
        if isinstance(typ, ast.BinOp) and is_union
        else [typ]
    )


def _generic(typ: ast.expr) -> tuple[str, Sequence[ast.expr]]:
    if not isinstance(typ, ast.Subscript):
        return ast.unparse(typ), ()
    arguments = typ.slice.elts if isinstance(typ.slice, ast.Tuple) else [typ.slice]
    return ast.unparse(typ.value), arguments


def _unknowns(typ: ast.expr) -> int:
    """How much of a tensor's shape is unknown. An unknown rank counts for more than any sizes."""
    shape = next(iter(_generic(typ)[1]), typ)
    return 100 if ast.unparse(shape) == "Any" else ast.unparse(shape).count("Any")
