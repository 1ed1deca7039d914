"""The result of `explain`, as a table and as a picture."""

from collections.abc import Sequence
from dataclasses import dataclass

from shapegrad._debug import picture
from shapegrad._debug.picture import Box
from shapegrad._rules.shapes import Sizes, show

_BLUE, _ORANGE = "#cfe6ff", "#ffe2b0"
_LEGEND = "blue: backward reaches it; orange: it gets a gradient; dashed: neither"


@dataclass(frozen=True, eq=False)
class Leaf:
    """A parameter, or a traced input."""

    name: str
    shape: Sizes
    has_gradient: bool
    gradient_bytes: int


@dataclass(frozen=True)
class Operation:
    name: str
    inputs: tuple[Sizes, ...]
    outputs: tuple[Sizes, ...]
    saved_bytes: int
    """What it keeps alive for its derivative, and no earlier operation does."""
    reached: bool
    released: bool
    gradient_bytes: int
    """What the backward pass allocates for the gradient of its result."""
    after: tuple[int, ...]
    """The positions of the operations whose results it reads."""
    reads: tuple[Leaf, ...]


@dataclass(frozen=True, repr=False)
class Explanation:
    """A tape's operations, oldest first, and its leaves."""

    operations: tuple[Operation, ...]
    leaves: tuple[Leaf, ...]

    def __repr__(self) -> str:
        operations = [
            (
                str(position),
                _printable(op.name),
                _shapes(op.inputs),
                _shapes(op.outputs),
                f"{op.saved_bytes:,}",
                f"{op.gradient_bytes:,}",
                "released" if op.released else "yes" if op.reached else "no",
            )
            for position, op in enumerate(self.operations)
        ]
        leaves = [
            (
                _printable(x.name),
                show(x.shape),
                f"{x.gradient_bytes:,}" if x.has_gradient else "none",
            )
            for x in self.leaves
        ]
        header = ("#", "operation", "inputs", "output", "saved bytes", "gradient bytes", "reached")
        tables = (
            table(header, "><<<>><", operations),
            table(("leaf", "shape", "gradient bytes"), "<<>", leaves),
        )
        return "\n\n".join((*tables, self._summary()))

    def _summary(self) -> str:
        reached = sum(x.reached for x in self.operations)
        allocated = sum(x.has_gradient for x in self.leaves)
        saved = sum(x.saved_bytes for x in self.operations)
        return (
            f"backward reaches {reached} of {len(self.operations)} operations and {allocated} of "
            f"{len(self.leaves)} leaves; {saved:,} bytes are saved"
        )

    def to_dot(self) -> str:
        """The graph, as source for Graphviz."""
        return picture.dot(self._boxes(), (self._summary(), _LEGEND))

    def to_svg(self) -> str:
        """A picture: the operations from top to bottom, each with its leaves beside it."""
        return picture.svg(self._boxes(), (self._summary(), _LEGEND))

    def _boxes(self) -> list[Box]:
        leaves = {leaf: _leaf_box(leaf) for leaf in self.leaves}
        return [_operation_box(op, leaves) for op in self.operations]

    def _repr_svg_(self) -> str:
        return self.to_svg()


def _printable(name: str) -> str:
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in name)


def _shapes(shapes: tuple[Sizes, ...]) -> str:
    listed = " ".join(map(show, shapes[:4]))
    return listed if len(shapes) <= 4 else f"{listed} and {len(shapes) - 4} more"


def table(header: tuple[str, ...], alignment: str, rows: Sequence[tuple[str, ...]]) -> str:
    widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
    return "\n".join(
        "  ".join(
            f"{text:{side}{width}}"
            for text, side, width in zip(row, alignment, widths, strict=True)
        ).rstrip()
        for row in (header, *rows)
    )


def _operation_box(op: Operation, leaves: dict[Leaf, Box]) -> Box:
    gradient = f", gradient {op.gradient_bytes:,} B" if op.gradient_bytes else ""
    lines = f"{_printable(op.name)} {_shapes(op.outputs)}", f"saves {op.saved_bytes:,} B{gradient}"
    return Box(lines, _BLUE if op.reached else None, op.after, tuple(leaves[x] for x in op.reads))


def _leaf_box(leaf: Leaf) -> Box:
    gradient = f"gradient {leaf.gradient_bytes:,} B" if leaf.has_gradient else "no gradient"
    lines = f"{_printable(leaf.name)} {show(leaf.shape)}", gradient
    return Box(lines, _ORANGE if leaf.has_gradient else None)
