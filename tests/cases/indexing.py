"""Rows for indexing."""

from harness import Case, labels, mask

from cases._arguments import CUBE, M

CASES = [
    *(
        Case(f"a[{key}]", CUBE)
        for key in (
            "1",
            "-1, 2, 0",
            ":, 1:",
            "..., ::2",
            "None, :, -2, None, 1:-1",
            "5:",
            "...",
            "[1, 1, 0]",
            ":, [0, 2], [4, -1]",
        )
    ),
    Case("a[::-1, :, 3::-2]", CUBE, torch="a.flip(0)[:, :, [3, 1]]"),
    Case("a[b]", M, labels(3, 2, 4)),
    *(Case(f"a[{key}]", CUBE, labels(2, 4)) for key in ("..., b", "b, :", "b, ...", "..., b, :")),
    Case("a[:, b - 3]", CUBE, labels(6, 7)),
    Case("a[b]", M, labels(3)),
    Case("a[:, b, c]", CUBE, labels(3, 4, 1), labels(5, 2)),
    Case("a[b, :, c]", CUBE, labels(2, 4), labels(5, 4)),
    Case("a[1, :, b]", CUBE, labels(5, 4), torch="a[1][:, b].T"),
    Case("a[b]", M, labels(3, 0)),
    Case("a[b]", CUBE, mask(2, 3), static="Dyn, L[5]"),
    Case("a[..., b]", CUBE, mask(5), static="L[2], L[3], Dyn"),
    Case("a[a > 0]", M, static="Dyn"),
    Case("sg.stack([row for row in a], axis=1)", M, static="L[19], Dyn"),
    *(Case(f"sg.narrow(a, {x})", CUBE) for x in ("-1, 1, 3", "1, -2, 2", "0, 2, 0")),
    *(Case(f"sg.index_select(a, {axis}, b)", CUBE, labels(3, 4)) for axis in (1, -1)),
    Case("sg.gather(a, 1, b)", CUBE, labels(3, 2, 4, 5)),
    Case("a.gather(1, b)", CUBE, labels(3, 1, 4, 2)),
    Case("a.gather(-1, b)", M, labels(19, 3, 1)),
    Case("sg.index_add(a, 1, b, c)", CUBE, labels(3, 4), (2, 4, 5)),
    Case("sg.scatter_add(a, -1, b, c)", CUBE, labels(5, 2, 2, 4), (2, 2, 4)),
    Case("sg.one_hot(a, 5, sg.i64)", labels(5, 2, 3), torch="F.one_hot(a, 5)"),
    *(
        Case(
            f"sg.multinomial(sg.one_hot(a, 5), {x})",
            labels(5, 4),
            torch=f"torch.multinomial(F.one_hot(a, 5).double(), {x})",
        )
        for x in ("1", "3, replacement=True")
    ),
    Case("nn.embedding(a, b)", labels(4, 2, 5), (4, 3)),
]
