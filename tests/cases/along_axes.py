"""Rows for reductions, scans and sorting."""

from harness import Case, labels, mask

from cases._arguments import AXES, CUBE, M, every_axis, torch_axes

CASES = [
    *(Case(f"sg.{f}(a, {axis})", CUBE) for f in ("softmax", "log_softmax") for axis in (-1, 0)),
    *(Case(f"sg.logsumexp(a, {x})", CUBE, torch=f"a.logsumexp({every_axis(x)})") for x in AXES),
    *(
        Case(f"sg.{f}(a, {x})", CUBE, torch=f"a.{f}({every_axis(x)}, correction=0)")
        for f in ("var", "std")
        for x in AXES
    ),
    *(Case(f"a.{f}(axis=-1, ddof=1)", M, torch=f"a.{f}(-1)") for f in ("var", "std")),
    *(
        Case(f"sg.norm(a, {x})", CUBE, torch=f"torch.linalg.vector_norm(a, {torch_axes(x)})")
        for x in AXES
    ),
    *(
        Case(f"a.norm(axis=1, ord={p})", CUBE, torch=f"torch.linalg.vector_norm(a, {p}, 1)")
        for p in (1, 3, 1.5, "float('inf')", 0.5, -2, "float('-inf')")
    ),
    *(Case(f"sg.prod(a, {x})", (2, 3, 2)) for x in AXES[:4]),
    Case("a.prod(axis=(0, 2))", (3, 2, 3), torch="a.prod(2).prod(0)"),
    Case("(a * b.astype(a.dtype)).prod(axis=1)", (9, 3), mask(9, 3), torch="(a * b).prod(1)"),
    Case("a.prod(axis=0)", (0, 3)),
    *(Case(f"sg.{f}(a, {x})", mask(*CUBE)) for f in ("any", "all") for x in AXES),
    *(Case(f"sg.cumsum(a, {axis})", CUBE) for axis in (0, -1)),
    Case("sg.cumprod(a * b.astype(a.dtype), 1)", (3, 5), mask(3, 5), torch="(a * b).cumprod(1)"),
    Case("a.logcumsumexp()", (2, 3), torch="a.flatten().logcumsumexp(0)"),
    Case("sg.cummax(a, 0)[0]", (5, 2)),
    Case("a.cummax()[1]", labels(3, 2, 7), torch="a.cummax(-1)[1]"),
    Case("sg.argsort(a, 0, descending=True)", (5, 2)),
    Case("sg.diff(a, 2, 0, b, 1)", (3, 2), (2, 2), torch="a.diff(2, 0, b, torch.ones(1, 2))"),
    Case("sg.median(a, 0)", (4, 3), torch="a.quantile(0.5, 0)"),
    Case(
        "a.quantile([0.1, 0.6], 1, True, method='higher')",
        (2, 5),
        torch="a.quantile(a.new_tensor([0.1, 0.6]), 1, True, interpolation='higher')",
    ),
    Case("sg.quantile(a, b.sigmoid())", (2, 3), (2,)),
    *(
        Case(f"sg.{f}(sg.where(b, a, float('nan')), axis=1, keepdims=True)", (2, 9), mask(2, 9))
        for f in ("nansum", "nanmean")
    ),
    Case("sg.count_nonzero(a, 1)", labels(2, 3, 4)),
    Case("a.cumsum()", CUBE, torch="a.flatten().cumsum(0)"),
    *(
        Case(f"sg.sort(a, {x})[{part}]", CUBE)
        for x in ("-1", "1, descending=True")
        for part in (0, 1)
    ),
    Case(
        "a.sort(descending=True)[1]", labels(3, *M), torch="a.sort(descending=True, stable=True)[1]"
    ),
    *(
        Case(f"sg.topk(a, {x})[{part}]", CUBE)
        for x in ("2", "1, 0, largest=False", "0")
        for part in (0, 1)
    ),
    *(
        Case(f"sg.{f}(a, {axes})", CUBE, torch=f"a.{twin}({torch_axes(axes)})")
        for f, twin in (("sum", "sum"), ("mean", "mean"), ("max", "amax"), ("min", "amin"))
        for axes in AXES
    ),
    *(
        Case(f"sg.{f}(a, {axes})", CUBE, torch=f"a.{f}({torch_axes(axes)})")
        for f in ("argmax", "argmin")
        for axes in AXES[:4]
    ),
    Case("a.sum(axis=0)", (0, 3)),
    Case("a.sum()", ()),
    Case("(a > 0).sum(axis=1)", M),
    Case("a.sum(0) + a.max(0) - a.min()", labels(9, *M), torch="a.sum(0) + a.amax(0) - a.min()"),
]
