"""The rule that tells a reshape which reorders axes from one which splits and merges them."""

import pytest

from shapegrad._rules import shapes
from shapegrad._rules.axis_order import message, moved_axis
from shapegrad._rules.symbols import DYN, named

SIZES = {name: named(name, name) for name in "BCDGHNPTW"} | {"_": DYN}


def moved(reshape):
    source, target = (eval(side, {}, SIZES) for side in reshape.split("->"))
    return moved_axis(source, shapes.reshape(source, target))


@pytest.mark.parametrize(
    ("reshape", "axis"),
    [
        ("B, H, T, D -> B, T, H * D", "T"),
        ("B, H, T, C // H -> B, T, C", "T"),
        ("B, T, C -> B, H, T, C // H", "T"),
        ("B, T, C -> B, H, T, -1", "T"),
        ("B, T, C -> B * H, T, C // H", "T"),
        ("B, C, H, W -> B, H * W, C", "C"),
        ("B, C, H, W -> B, -1, C", "C"),
        ("B, C, H, W -> -1, C", "C"),
        ("B, 4, T, 8 -> B, T, 32", "T"),
        ("B, H, T, D -> B * T, H * D", "T"),
        ("B, H, T, C // H -> B * T, C", "T"),
        ("B, T, C -> T, B, C", "B"),
        ("N, 3 -> 3, N", "N"),
        ("_, H, T, D -> _, T, H * D", "T"),
        ("B, C, H, W -> B, (H // P) * (W // P), C * P * P", "H"),
    ],
)
def test_a_reordering_is_found(reshape, axis):
    assert moved(reshape) == SIZES[axis]


@pytest.mark.parametrize(
    "reshape",
    [
        "2, 3 -> 3, 2",
        "B, 2, 3 -> B, 3, 2",
        "B, T, H, D -> B, T, H * D",
        "B, T, C -> B, T, H, C // H",
        "B, T, 3 * C -> B, T, 3, H, C // H",
        "B, T, C -> B * T, C",
        "B * T, C -> T, B, C",
        "B, H, T, D -> B * H, T, D",
        "B, 1, T -> B, T, 1",
        "B, T, C -> B, T // P, P * C",
        "B, 4 * T, 8 -> B, T, 32",
        "T, 4 -> 2, -1",
        "B, C, H, W -> B, G, -1",
        "B, C, H, W -> B, G, C // G, H, W",
        "B, 12, H, W -> B, G, 12 // G, H, W",
        "B, C, H, W -> B, C, H // P, P, W // P, P",
        "B, C * P * P, H, W -> B, C, P, P, H, W",
        "C, H -> H, C // H, H",
        "B, T, T + 1 -> B, T + 1, T",
        "B, H * D + H -> B, H, D + 1",
        "B, _ -> _, B",
        "_, T, C -> _, T, H, D",
        "B, 0, T -> T, B, 0",
    ],
)
def test_splits_merges_and_the_undecidable_pass(reshape):
    assert moved(reshape) is None


def test_the_message_has_the_cause_and_the_fix():
    n = SIZES["N"]
    assert message(n, (n, 3), (3, n)) == (
        "reshape: axis N would have to move, but a reshape keeps the order of the elements: "
        "(N, 3) to (3, N). Reorder the axes with transpose() or permute(), "
        "and reshape only to split or merge neighbours"
    )
