"""Rows for matrix products."""

from harness import Case, labels

from cases._arguments import CUBE, M, V

CASES = [
    Case("sg.tensordot(a, b)", (2, 3, 4), (3, 4, 2)),
    Case(
        "a.tensordot(b, ([2, 0], [0, -1]))",
        (2, 3, 4),
        (4, 5, 2),
        torch="torch.tensordot(a, b, ([2, 0], [0, -1]))",
    ),
    *(
        Case(f"sg.einsum('{subscripts}', {', '.join('abc'[: len(shapes)])})", *shapes)
        for subscripts, *shapes in [
            ("ij,jk->ik", (2, 3), (3, 4)),
            ("bhqd, bhkd -> bhqk", (2, 2, 3, 4), (2, 2, 5, 4)),
            ("ij,kj", (2, 3), (4, 3)),
            ("ba", (2, 3)),
            ("i,j->ji", (2,), (3,)),
            ("ii", (3, 3)),
            ("iji->ji", (3, 2, 3)),
            ("iij,jk->k", (2, 2, 3), (3, 4)),
            ("ijk->j", CUBE),
            ("ij,kl->ik", (2, 3), (4, 5)),
            ("bi,oij,bj->bo", (2, 3), (4, 3, 5), (2, 5)),
            ("...ij,...jk->...ik", (2, 1, 2, 3), (1, 3, 3, 2)),
            ("i...,i->...", CUBE, (2,)),
            ("...i,...i", CUBE, (5,)),
            (",i->i", (), (3,)),
            ("ij,jk->ik", (2, 0), (0, 3)),
        ]
    ),
    *(
        Case("a @ b", a, b)
        for a, b in [
            (M, (19, 7)),
            (V, V),
            (M, V),
            (V, (19, 2)),
            (CUBE, (5, 4)),
            (CUBE, (5,)),
            ((5,), (2, 5, 3)),
            (CUBE, (2, 5, 4)),
            ((4, 3), CUBE),
            ((2, 1, 3, 5), (1, 3, 5, 2)),
            ((3, 0), (0, 2)),
        ]
    ),
    Case("sg.matmul(a.T, a)", M),
    Case("a.matmul(b)", labels(9, 2, 3), labels(9, 3, 2)),
    *(Case("nn.linear(a, b, c)", x, (4, 5), (4,)) for x in [(7, 5), (5,), CUBE, (0, 5)]),
    Case("nn.linear(a, b)", M, (4, 19)),
]
