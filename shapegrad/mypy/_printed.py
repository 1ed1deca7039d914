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
    is_from_loop: bool = False  # so that a value may start off the tape and join it in a turn

    def difference(self, got: ast.expr, wanted: ast.expr) -> str | None:
        """The first thing that is wrong with a tensor, also inside a tuple, a list or a union."""
        expected = [x for x in members(wanted) if ast.unparse(x) != "None"]
        if len(expected) != 1:
            return None
        kind, theirs = _generic(expected[0])
        for name, ours in map(_generic, self._widest(got)):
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
        """Whether the rules accept it."""
        return all(any(self._fits(x, y) for y in members(wanted)) for x in self._widest(got))

    def _widest(self, got: ast.expr) -> list[ast.expr]:
        """As for an operand, a union with a member that is unknown wherever the others differ is
        taken as that member: a loop leaves such unions."""
        options = members(got)
        for wide in options:
            options = [x for x in options if not self._stands_for(wide, x)]
        return options

    def _stands_for(self, wide: ast.expr, other: ast.expr) -> bool:
        (name, ours), (kind, theirs) = _generic(other), _generic(wide)
        is_vaguer = _unknowns(other) < _unknowns(wide)
        if {name, kind} - _TENSORS or min(len(ours), len(theirs)) < 3:
            return is_vaguer and self._fits(other, wide)
        shape, dtype, device, tape = self._parts(ours, theirs)
        if dtype or device or (shape and not (is_vaguer and ELIDED in self._shape(theirs[0]))):
            return False
        return self.is_from_loop and _is_off_tape(ours) if tape else is_vaguer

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
            a, b = self._shape(got), self._shape(wanted)
            if shapes.agree(_stretched(a, len(b)), b):
                return None
            ours, theirs = shapes.show(a), shapes.show(b)
        return f": {mismatch(part, theirs, ours)}"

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


def mismatch(part: str, wanted: str, got: str) -> str:
    """The message for a shape, a dtype, a device or a tape that is not the declared one."""
    is_untraced = part == "tape" and got == "NoneTape" and wanted != "OwnedTape"
    fix = f": if it needs no gradient, call retaped(x) on it, with an x on {wanted}"
    return f"expected {part} {wanted}, got {got}{fix if is_untraced else ''}"


def _is_off_tape(arguments: Sequence[ast.expr]) -> bool:
    return ast.unparse((*arguments, _OFF_TAPE)[3]) == "NoneTape"


def _stretched(shape: Shape, rank: int) -> Shape:
    """A run of axes of unknown length gets the length that gives this rank."""
    if ELIDED not in shape:
        return shape
    at = shape.index(ELIDED)
    return (*shape[:at], *[DYN] * (rank - len(shape) + 1), *shape[at + 1 :])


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
    if isinstance(typ, ast.BinOp) and isinstance(typ.op, ast.BitOr):
        return [*members(typ.left), *members(typ.right)]
    return [typ]


def _generic(typ: ast.expr) -> tuple[str, Sequence[ast.expr]]:
    if not isinstance(typ, ast.Subscript):
        return ast.unparse(typ), ()
    arguments = typ.slice.elts if isinstance(typ.slice, ast.Tuple) else [typ.slice]
    return ast.unparse(typ.value), arguments


def _unknowns(typ: ast.expr) -> int:
    """How much of a tensor's shape is unknown. An unknown rank counts for more than any sizes."""
    shape = next(iter(_generic(typ)[1]), typ)
    text = ast.unparse(shape)
    return 100 if text == "Any" else 50 * ("..." in text) + text.count("Any")
