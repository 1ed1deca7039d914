"""Rows for operations that rearrange, join and pad."""

from harness import Case

from cases._arguments import CUBE, M, torch_axes

CASES = [
    *(
        Case(f"sg.concat([a, b, a], axis={axis})", CUBE, b)
        for axis, b in [(0, (1, 3, 5)), (-1, (2, 3, 2)), (1, (2, 0, 5))]
    ),
    *(Case(f"sg.stack((a, b, a), axis={axis})", (2, 3), (2, 3)) for axis in (0, -1)),
    Case("sg.stack([a, b])", (), ()),
    Case("sg.split(a, 3, axis=-1)[1]", (2, 6), torch="a.chunk(3, -1)[1]"),
    Case("sg.concat(a.split([1, 0, 3], -1)[::-1], -1)", (2, 4), torch="a.roll(-1, -1)"),
    Case("sg.unstack(a, -2)[1]", CUBE, torch="a[:, 1]"),
    Case("sg.stack(a.unstack()[::-1])", (3,), torch="a.flip(0)"),
    Case("sg.moveaxis(a, (0, -1), (1, 0))", CUBE),
    Case("sg.diagonal(a, -1, 2, 0)", CUBE),
    Case("sg.diag(a, -1)", (3,)),
    Case("a.diag(1)", (3, 5)),
    Case(
        "sg.stack(sg.meshgrid(a, b))",
        (3,),
        (2,),
        torch="torch.stack(torch.meshgrid(a, b, indexing='xy'))",
    ),
    Case("a.pad([(0, 0), (-1, 2), (1, -3)])", CUBE, torch="F.pad(a, (1, -3, -1, 2))"),
    Case("a.pad([(0, 0), (-3, 3)], 'reflect')", (2, 5), torch="F.pad(a, (-3, 3), 'reflect')"),
    Case("sg.concat(a.split(2)[::-1])", (4, 3), torch="torch.cat(a.chunk(2)[::-1])"),
    *(
        Case(f"sg.repeat(a, {x})", CUBE, torch=f"a.repeat_interleave({torch_axes(x)})")
        for x in ("2", "3, axis=-2", "0, axis=0")
    ),
    *(Case(f"sg.tile(a, {reps})", (2, 3)) for reps in ((2,), (2, 1, 3))),
    Case("sg.pad(a, (1, 2))", (2, 3), torch="F.pad(a, (1, 2, 1, 2))"),
    Case("a.pad(1, constant_values=1)", (2, 0), torch="F.pad(a, (1, 1, 1, 1), value=1)"),
    *(
        Case(
            f"a.pad([(0, 0), (2, 0), (1, 3)], '{mode}')",
            CUBE,
            torch=f"F.pad(a, (1, 3, 2, 0), '{twin}')",
        )
        for mode, twin in {
            "constant": "constant",
            "edge": "replicate",
            "reflect": "reflect",
            "wrap": "circular",
        }.items()
    ),
    Case("a.pad((2, 1), 'symmetric')", (3,), torch="a[[1, 0, 0, 1, 2, 2]]"),
    *(Case(f"sg.roll(a, {x})", CUBE) for x in ("4", "-1, 1", "(1, 7), (0, -1)")),
    Case("sg.flip(a, (0, -1))", CUBE),
    Case("a.flip()", CUBE, torch="a.flip((0, 1, 2))"),
    *(Case(f"sg.{f}(a, {k})", CUBE) for f in ("tril", "triu") for k in (0, 1, -1, 9)),
    Case("sg.reshape(a, (5, -1))", CUBE),
    Case("a.transpose(0, 2).reshape(-1)", CUBE),
    Case("sg.flatten(a, 1)", CUBE),
    Case("sg.squeeze(a)", (1, 3, 1)),
    Case("a.squeeze(-1)", (1, 3, 1)),
    Case("sg.unsqueeze(a, -2)", M),
    Case("sg.transpose(a, 0, -1)", CUBE),
    Case("a.T", M),
    Case("sg.permute(a, (2, 0, 1))", CUBE),
    Case("sg.broadcast_to(a, (2, 3, 5))", (3, 1)),
    Case("sg.contiguous(a.T)", M, torch="a.T.contiguous()"),
    Case("sg.copy(a)", M, torch="a.clone()"),
    Case("sg.astype(a, sg.f64)", M, torch="a.double()"),
    Case("sg.to(a, sg.Reference())", M, torch="a * 1"),
]
