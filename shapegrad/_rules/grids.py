"""The shape rules of grids of points, `(batch, *sizes, coordinates)`."""

from shapegrad._rules.errors import RankError, ShapeError
from shapegrad._rules.shapes import Shape, agree, better_known, created, show
from shapegrad._rules.symbols import differ

_LAYOUTS = "(batch, channels, height, width) or (batch, channels, depth, height, width)"


def sample(op: str, x: Shape, grid: Shape, is_cubic: bool) -> Shape:
    if len(x) not in (4, 5):
        raise RankError(f"{op}: expected {_LAYOUTS}, got {show(x)}")
    rank = len(x) - 2
    if len(grid) != len(x) or differ(grid[0], x[0]) or differ(grid[-1], rank):
        sizes = "rows, columns" if rank == 2 else "layers, rows, columns"
        raise (ShapeError if len(grid) == len(x) else RankError)(
            f"{op}: the grid for {show(x)} must be ({x[0]}, {sizes}, {rank}), with the "
            f"coordinates last, got {show(grid)}"
        )
    if 0 in x[2:]:
        raise ShapeError(f"{op}: only the batch and the channels can be empty, got {show(x)}")
    if is_cubic and rank == 3:
        raise RankError(f"{op}: mode 'bicubic' is only for images, got {show(x)}: use 'bilinear'")
    return (better_known(x[0], grid[0]), x[1], *grid[1:-1])


def affine(op: str, theta: Shape, size: Shape) -> Shape:
    if len(created(op, size)) not in (4, 5):
        raise RankError(f"{op}: size must be {_LAYOUTS}, got {show(size)}")
    rank = len(size) - 2
    if not agree(theta, wanted := (size[0], rank, rank + 1)):
        raise ShapeError(
            f"{op}: for the size {show(size)}, theta must be {show(wanted)}, got {show(theta)}"
        )
    return (better_known(theta[0], size[0]), *size[2:], rank)
