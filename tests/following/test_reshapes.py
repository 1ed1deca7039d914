"""A reshape that runs, but stands where a transpose was needed."""

import itertools

import pytest
from following import findings

ATTENTION = """
def attend(x):
    b, c, h, w = x.shape
    q = {split}.transpose(2, 3)
    return nn.attention(q, q, q){merge}
"""
SPLIT = "x.reshape((b, 2, c // 2, h * w))"


@pytest.mark.parametrize(
    ("split", "shape"),
    [
        (SPLIT, (6, 24, 5, 7)),
        (SPLIT, (4, 24, 4, 4)),
        (SPLIT, (4, 32, 8, 8)),
        ("x.reshape((b, 2, c // 2, -1))", (6, 24, 5, 7)),
    ],
)
def test_merged_axes_must_be_transposed_back(split, shape):
    source = ATTENTION.format(split=split, merge=".reshape((b, c, h, w))")
    found = findings(f"{source}attend(zeros({shape}))")
    assert list(found) == [5]
    assert f"axis 2, of size {shape[2] * shape[3]}, would have to move" in found[5]


@pytest.mark.parametrize(
    "merge",
    [
        ".transpose(2, 3).reshape((b, c, h, w))",
        ".transpose(1, 2).reshape((b, h, w, c))",
        ".transpose(1, 2).reshape((b * h * w, c)).reshape((b, h, w, c))",
    ],
)
def test_sizes_that_are_equal_by_chance_are_no_evidence(merge):
    shapes = itertools.product((2, 4), (4, 8, 32), (2, 4, 6), (2, 8))
    calls = "".join(f"attend(zeros({shape}))\n" for shape in shapes)
    assert findings(ATTENTION.format(split=SPLIT, merge=merge) + calls) == {}
