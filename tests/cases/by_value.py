"""Rows for looking values up, and for results whose size depends on values."""

from harness import Case, labels, mask

CASES = [
    Case("sg.nonzero(a)[1]", mask(3, 4), torch="a.nonzero()[:, 1]", static="Dyn"),
    Case(
        "a.nonzero(size=8, fill_value=-1)[0]",
        labels(2, 3, 4),
        torch="a.nonzero_static(size=8)[:, 0]",
    ),
    Case("sg.unique(a)", (2, 3), torch="a.flatten().sort()[0]", static="Dyn"),
    Case(
        "a.unique(return_inverse=True, axis=0, size=6)[1]",
        labels(2, 6, 2),
        torch="a.unique(return_inverse=True, dim=0)[1]",
    ),
    Case("sg.bincount(a, minlength=2)", labels(5, 7), static="Dyn"),
    Case("a.bincount(b, length=4)", labels(4, 6), (6,), torch="b.new_zeros(4).index_add(0, a, b)"),
    Case(
        "a.repeat(b, axis=1)",
        (2, 4),
        labels(4, 4),
        torch="a.repeat_interleave(b, 1)",
        static="L[2], Dyn",
    ),
    Case("sg.searchsorted(a.sort()[0], b)", (5,), (2, 3)),
    Case("sg.searchsorted(a.sort()[0], b, side='right')", labels(4, 2, 5), labels(5, 2, 3)),
    Case("sg.isin(a, b, invert=True)", labels(6, 2, 4), labels(6, 3)),
]
