"""The table of operations. A row drives every comparison: with finite differences, between the
devices, dtypes and layouts, with PyTorch, and between the checker and the run time."""

from harness import Case, Input, labels, mask, positive

M, V, CUBE = (3, 19), (19,), (2, 3, 5)
BROADCASTS = [(M, M), (M, V), (V, M), ((3, 1), (1, 19)), ((), M), ((2, 3, 4, 5), (3, 1, 1))]
AXES = [
    "",
    "axis=0",
    "axis=-1",
    "axis=1, keepdims=True",
    "axis=(0, 2)",
    "axis=(1, 2), keepdims=True",
]


IMAGES, FILTERS = (2, 4, 5, 6), (6, 4, 3, 2)
REDUCTIONS = ("", "reduction='sum'", "reduction='none'")


def _torch_axes(axes):
    return axes.replace("axis", "dim").replace("keepdims", "keepdim")


def _every_axis(axes):
    return _torch_axes(axes) or "dim=(0, 1, 2)"


ELEMENTWISE = [
    *(Case(f"a {op} b", a, b) for op in "+-*" for a, b in BROADCASTS),
    *(Case("a / b", a, positive(*b)) for a, b in BROADCASTS),
    *(Case("a ** b", positive(*a), b) for a, b in BROADCASTS),
    *(Case(f"a {op} 1.5", positive(*M)) for op in ("+", "-", "*", "/", "**")),
    *(Case(f"1.5 {op} a", positive(*M)) for op in ("+", "-", "*", "/", "**")),
    *(Case(f"a ** {n}", M) for n in (0, 1, 2, 3)),
    *(Case("a % b", a, positive(*b)) for a, b in BROADCASTS[:4]),
    Case("a % -0.7 + 3 % b", M, positive(*M), torch="a % -0.7 + torch.tensor(3.0) % b"),
    Case(
        "a // b + a // 0.3 + 2 // b",
        M,
        positive(*V),
        torch="a * b * 0 + (a // b + a // 0.3 + 2 // b).detach()",
    ),
    Case("(a - 4) // (b + 1) + (a - 4) % (b + 1)", labels(9, *M), labels(3, *V)),
    *(Case(f"a {op} b", labels(9, *M), labels(3, *V)) for op in ("&", "|", "^", "<<", ">>")),
    *(Case(f"5 {op} a", labels(3, *M)) for op in ("&", "|", "^", "<<", ">>")),
    Case("~a & b | (a ^ True)", mask(*M), mask(*V)),
    Case("+a", M),
    Case("a * a + a", M),
    Case("a + b", (0, 3), (3,)),
    Case("-a", M),
    Case("abs(a)", M),
    *(Case(f"sg.{op}(a, b)", a, b) for op in ("maximum", "minimum") for a, b in BROADCASTS[:4]),
    Case("a.maximum(0.25).minimum(1)", M, torch="a.clamp(0.25, 1)"),
    Case("sg.maximum(0.25, a)", M, torch="a.clamp(min=0.25)"),
    Case("sg.where(a > 0, b, c)", M, M, V),
    Case("sg.where(a < 0, a, 2.0)", M),
    *(Case(f"a {op} b", M, V) for op in ("<", "<=", ">", ">=", "==", "!=")),
    *(Case(f"sg.{op}(a, b)", labels(2, *M), labels(2, *V)) for op in ("eq", "ne")),
    Case("a * b - 3", labels(9, *M), labels(9, *V)),
    Case("a.masked_fill(b, -2.0)", CUBE, mask(3, 5)),
    Case("sg.masked_fill(a, b, c)", M, mask(3, 1), (), torch="torch.where(b, c, a)"),
    *(Case(f"sg.clip(a, {x})", M) for x in ("-0.5, 0.5", "min=0", "max=0")),
    *(Case(f"a.clip({x}=b)", M, V) for x in ("min", "max")),
    Case("(a * 2).clip(b, b[None] + c)", M, positive(*V), positive(3, 1)),
    *(
        Case(f"sg.{f}(a.log() / (b > 0).astype(a.dtype))", M, M, torch=f"(a.log() / (b > 0)).{f}()")
        for f in ("isnan", "isinf", "isfinite")
    ),
    Case(
        "sg.nan_to_num(a + (1 / b.astype(a.dtype)).log(), posinf=3)",
        M,
        mask(*M),
        torch="(a + (1 / b.double()).log()).nan_to_num(posinf=3)",
    ),
    Case("sg.affine(a, 3, -1)", M, torch="a * 3 - 1"),
    *(
        Case("sg.prelu(a, b)", a, b, torch="F.prelu(a, b)")
        for a, b in [(CUBE, (3,)), (M, (1,)), ((), ())]
    ),
    Case("a.prelu(b)", CUBE, (1, 5), torch="torch.where(a > 0, a, a * b)"),
    *(Case(f"sg.{f}(a)", M) for f in ["exp2", "expm1", "cos"]),
    Case("sg.sin(a)", M),
    *(Case(f"sg.{f}(a * 3)", M) for f in ["floor", "ceil", "round", "trunc", "sign"]),
    *(Case(f"sg.{f}(a)", positive(*M)) for f in ("rsqrt", "reciprocal", "log2", "log1p")),
    *(Case(f"sg.{f}(a)", M) for f in ["abs", "square", "exp", "erf", "tanh", "relu", "sigmoid"]),
    *(Case(f"sg.{f}(a)", positive(*M)) for f in ("sqrt", "log")),
    *(Case(f"sg.{f}(a)", M, torch=f"F.{f}(a)") for f in ("silu", "softplus", "gelu", "leaky_relu")),
    Case("a.leaky_relu(0.3)", M, torch="F.leaky_relu(a, 0.3)"),
    Case("a.gelu('tanh')", M, torch="F.gelu(a, approximate='tanh')"),
    Case("a.tanh().exp()", ()),
]

ALONG_AXES = [
    *(Case(f"sg.{f}(a, {axis})", CUBE) for f in ("softmax", "log_softmax") for axis in (-1, 0)),
    *(Case(f"sg.logsumexp(a, {x})", CUBE, torch=f"a.logsumexp({_every_axis(x)})") for x in AXES),
    *(
        Case(f"sg.{f}(a, {x})", CUBE, torch=f"a.{f}({_every_axis(x)}, correction=0)")
        for f in ("var", "std")
        for x in AXES
    ),
    *(Case(f"a.{f}(axis=-1, ddof=1)", M, torch=f"a.{f}(-1)") for f in ("var", "std")),
    *(
        Case(f"sg.norm(a, {x})", CUBE, torch=f"torch.linalg.vector_norm(a, {_torch_axes(x)})")
        for x in AXES
    ),
    *(
        Case(f"a.norm(axis=1, ord={p})", CUBE, torch=f"torch.linalg.vector_norm(a, {p}, 1)")
        for p in (1, 3, 1.5, "float('inf')")
    ),
    *(Case(f"sg.prod(a, {x})", (2, 3, 2)) for x in AXES[:4]),
    Case("a.prod(axis=(0, 2))", (3, 2, 3), torch="a.prod(2).prod(0)"),
    Case("(a * b.astype(a.dtype)).prod(axis=1)", (9, 3), mask(9, 3), torch="(a * b).prod(1)"),
    Case("a.prod(axis=0)", (0, 3)),
    *(Case(f"sg.{f}(a, {x})", mask(*CUBE)) for f in ("any", "all") for x in AXES),
    *(Case(f"sg.cumsum(a, {axis})", CUBE) for axis in (0, -1)),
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
        Case(f"sg.{f}(a, {axes})", CUBE, torch=f"a.{twin}({_torch_axes(axes)})")
        for f, twin in (("sum", "sum"), ("mean", "mean"), ("max", "amax"), ("min", "amin"))
        for axes in AXES
    ),
    *(
        Case(f"sg.{f}(a, {axes})", CUBE, torch=f"a.{f}({_torch_axes(axes)})")
        for f in ("argmax", "argmin")
        for axes in AXES[:4]
    ),
    Case("a.sum(axis=0)", (0, 3)),
    Case("a.sum()", ()),
    Case("(a > 0).sum(axis=1)", M),
    Case("a.sum(0) + a.max(0) - a.min()", labels(9, *M), torch="a.sum(0) + a.amax(0) - a.min()"),
]

MOVEMENT = [
    *(
        Case(f"sg.concat([a, b, a], axis={axis})", CUBE, b)
        for axis, b in [(0, (1, 3, 5)), (-1, (2, 3, 2)), (1, (2, 0, 5))]
    ),
    *(Case(f"sg.stack((a, b, a), axis={axis})", (2, 3), (2, 3)) for axis in (0, -1)),
    Case("sg.stack([a, b])", (), ()),
    Case("sg.split(a, 3, axis=-1)[1]", (2, 6), torch="a.chunk(3, -1)[1]"),
    Case("sg.concat(a.split(2)[::-1])", (4, 3), torch="torch.cat(a.chunk(2)[::-1])"),
    *(
        Case(f"sg.repeat(a, {x})", CUBE, torch=f"a.repeat_interleave({_torch_axes(x)})")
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
    Case("a.transpose(0, 2).reshape((-1,))", CUBE),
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

INDEXING = [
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
    Case("a.gather(-1, b)", M, labels(19, 3, 1)),
    Case("sg.index_add(a, 1, b, c)", CUBE, labels(3, 4), (2, 4, 5)),
    Case("sg.scatter_add(a, -1, b, c)", CUBE, labels(5, 2, 3, 4), (2, 3, 4)),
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

CONSTANTS = [
    *(
        Case(f"a + sg.{f}({x}, dtype=a.dtype, device=a.device)", (3, 4), torch=f"a + torch.{twin}")
        for f, x, twin in [
            ("zeros", "(3, 4)", "zeros(3, 4)"),
            ("ones", "(4,)", "ones(4)"),
            ("full", "(3, 1), 2", "full((3, 1), 2)"),
            ("eye", "3, 4", "eye(3, 4)"),
            ("tri", "3, 4, 1", "ones(3, 4).tril(1)"),
            ("arange", "9, 1, -2", "arange(9, 1, -2)"),
            ("tensor", "[3, 1, 4, 1]", "tensor([3, 1, 4, 1])"),
        ]
    ),
    Case(
        "a.sqrt() + sg.linspace(-1, 0.5, 4, dtype=a.dtype, device=a.device)",
        positive(3, 4),
        torch="a.sqrt() + torch.linspace(-1, 0.5, 4)",
    ),
    Case("a * sg.full_like(a, 3) + sg.ones_like(a) + sg.zeros_like(a)", M),
]

PRODUCTS = [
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

WINDOWS = [
    *(
        Case(f"nn.conv2d(a, b, c, {x})", IMAGES, FILTERS, (6,))
        for x in (
            "",
            "padding=1",
            "stride=2, padding=(3, 0)",
            "stride=(1, 3), dilation=2",
            "padding='valid'",
        )
    ),
    Case(
        "nn.conv2d(a, b, padding='same', dilation=(2, 1))",
        (1, 2, 4, 5),
        (3, 2, 3, 2),
        torch="F.conv2d(F.pad(a, (0, 1, 2, 2)), b, dilation=(2, 1))",
    ),
    Case("nn.conv2d(a, b, c, groups=2)", IMAGES, (6, 2, 2, 2), (6,)),
    Case("nn.conv2d(a, b, stride=2, padding=1, groups=4)", IMAGES, (4, 1, 3, 3)),
    Case("nn.conv2d(a, b)", (2, 3, 3), (3, 2, 1, 1)),
    Case("nn.conv2d(a, b, c)", (0, 2, 3, 3), (3, 2, 2, 2), (3,)),
    *(
        Case(f"nn.conv1d(a, b, c, {x})", (2, 4, 9), (2, 4, 3), (2,))
        for x in ("", "2, 3, 2", "padding='same'")
    ),
    Case("nn.conv1d(a, b, stride=(2,), groups=2)", (4, 9), (6, 2, 2)),
    *(
        Case(f"nn.conv_transpose2d(a, b, c, {x})", (2, 2, 3, 4), (2, 3, 3, 2), (3,))
        for x in (
            "",
            "stride=2, padding=1, output_padding=1",
            "stride=(3, 1), dilation=2, output_padding=(2, 1)",
        )
    ),
    Case("nn.conv_transpose2d(a, b, stride=2, groups=2)", (4, 2, 3), (4, 3, 2, 2)),
    *(
        Case(f"nn.{kind}_pool2d(a, {x})", (2, 2, 5, 6), torch=f"{sign}F.max_pool2d({sign}a, {x})")
        for kind, sign in (("max", ""), ("min", "-"))
        for x in (
            "2",
            "3, 2, 1",
            "(2, 3), stride=1, dilation=2",
            "2, padding=1, ceil_mode=True",
            "3, 2, ceil_mode=True",
        )
    ),
    Case("nn.max_pool2d(a, 2)", (2, 4, 4)),
    Case("nn.max_pool2d(a, 2)", (0, 2, 4, 4)),
    *(
        Case(f"nn.avg_pool2d(a, {x})", (2, 2, 5, 6))
        for x in (
            "2",
            "3, 2, 1",
            "3, 2, 1, count_include_pad=False",
            "3, 2, 1, ceil_mode=True",
            "(2, 4), ceil_mode=True",
            "2, divisor_override=3",
        )
    ),
    *(
        Case(
            f"nn.upscale2d(a, {x}, mode='{mode}')",
            (2, 2, 3, 4),
            torch=f"F.interpolate(a, {x}, mode='{mode}')",
        )
        for mode in ("nearest", "bilinear")
        for x in ("scale_factor=2", "scale_factor=(1, 3)", "size=(7, 5)", "size=2")
    ),
    *(
        Case(
            f"nn.upscale2d(a, {factor}, '{mode}')",
            (1, 2, 3, 4),
            torch=f"F.interpolate(a, None, {factor}, '{mode}')",
            static="L[1], L[2], Dyn, Dyn",
        )
        for factor in (1.7, 1.1, 2.2)
        for mode in ("nearest", "bilinear")
    ),
    Case(
        "nn.upscale2d(a, size=(1, 9), mode='bilinear', align_corners=True)",
        (2, 3, 4),
        torch="F.interpolate(a[None], (1, 9), mode='bilinear', align_corners=True)[0]",
    ),
]

Q, K, VALUES = (2, 2, 3, 4), (2, 2, 5, 4), (2, 2, 5, 3)
ATTEND = "F.scaled_dot_product_attention"

LAYERS = [
    Case("nn.layer_norm(a, (5,), b, c)", CUBE, (5,), (5,)),
    Case("nn.layer_norm(a, (3, 5), b, eps=0.1)", CUBE, (3, 5)),
    Case("nn.layer_norm(a, 19)", V, torch="F.layer_norm(a, (19,))"),
    Case("nn.layer_norm(a, (5,), b, c)", (0, 5), (5,), (5,)),
    Case("nn.rms_norm(a, (5,), b, 1e-3)", CUBE, (5,)),
    Case("nn.rms_norm(a, (3, 5))", CUBE),
    *(
        Case("nn.batch_norm(a, None, None, b, c, training=True)", a, (3,), (3,))
        for a in ((6, 3), (2, 3, 2, 4))
    ),
    Case("nn.batch_norm(a, None, None, training=True, eps=0.1)", CUBE),
    Case(
        "nn.batch_norm(a, b, c, d, e)",
        CUBE,
        (3,),
        positive(3),
        (3,),
        (3,),
        torch="(a - b[:, None]) / (c[:, None] + 1e-5).sqrt() * d[:, None] + e[:, None]",
    ),
    Case("nn.batch_norm(a, b, c)", M, V, positive(*V), torch="(a - b) / (c + 1e-5).sqrt()"),
    Case("sg.outer(a, b)", (3,), (5,)),
    Case("sg.isclose(a, b, 0.5, 0.3)", M, (19,)),
    Case("nn.dropout(a, 0.25, rng=sg.Rng(0))", M, torch="a * kept(a.shape, 0.25) / 0.75"),
    *(Case(f"nn.dropout(a, {x})", M) for x in ("0.0", "1.0", "training=False")),
    Case("nn.attention(a, b, c)", Q, K, VALUES, torch=f"{ATTEND}(a, b, c)"),
    Case(
        "nn.attention(a, b, c, causal=True, scale=0.7)",
        Q,
        K,
        VALUES,
        torch=f"{ATTEND}(a, b, c, is_causal=True, scale=0.7)",
    ),
    Case("nn.attention(a, a, a, causal=True)", (4, 3), torch=f"{ATTEND}(a, a, a, is_causal=True)"),
    *(
        Case("nn.attention(a, b, c, d)", Q, K, VALUES, d, torch=f"{ATTEND}(a, b, c, d)")
        for d in (mask(3, 5), mask(2, 1, 3, 1), (2, 3, 5))
    ),
    Case(
        "nn.attention(a, b, c, d, causal=True)",
        Q,
        K,
        VALUES,
        mask(2, 1, 1, 5),
        torch=f"{ATTEND}(a, b, c, d & torch.ones(3, 5).tril().bool())",
    ),
    Case("nn.attention(a, b, c)", Q, (2, 1, 5, 4), (5, 3), torch=f"{ATTEND}(a, b, c)"),
    Case("nn.attention(a, b, c)", (3, 4), (5, 4), VALUES, torch="(a @ b.T / 2).softmax(-1) @ c"),
    Case(
        "nn.attention(a, b, c, dropout=0.25, rng=sg.Rng(0))",
        Q,
        K,
        VALUES,
        torch="((a @ b.mT / 2).softmax(-1) * kept((2, 2, 3, 5), 0.25) / 0.75) @ c",
    ),
]

LOSSES = [
    *(
        Case(f"nn.{loss}(a, b, {setting} {x})", M, M)
        for loss, setting in [
            ("l1_loss", ""),
            ("huber_loss", "delta=0.7,"),
            ("smooth_l1_loss", "beta=1.5,"),
            ("kl_div", "log_target=True,"),
        ]
        for x in REDUCTIONS
    ),
    Case("nn.smooth_l1_loss(a, b, beta=0)", M, M),
    Case("nn.rmse_loss(a, b)", M, M, torch="F.mse_loss(a, b).sqrt()"),
    Case("nn.kl_div(a, b, reduction='batchmean')", M, Input(M, "probabilities")),
    *(
        Case(
            f"nn.bce_with_logits(a, b, {x})",
            M,
            Input(M, "probabilities"),
            torch=f"F.binary_cross_entropy_with_logits(a, b, {x})",
        )
        for x in REDUCTIONS
    ),
    Case(
        "nn.bce_with_logits(a, b, weight=c, pos_weight=d)",
        M,
        Input(M, "probabilities"),
        positive(3, 1),
        positive(*V),
        torch="-(c * (d * b * F.logsigmoid(a) + (1 - b) * F.logsigmoid(-a))).mean()",
    ),
    *(
        Case(
            f"nn.cross_entropy(a, b, weight=c.astype(a.dtype) + 1, {x})",
            (7, 3),
            target,
            labels(4, 3),
            torch=f"F.cross_entropy(a, b, weight=c.double() + 1, {x})",
        )
        for target, x in [
            *((labels(3, 7), x) for x in (*REDUCTIONS, "label_smoothing=0.1, ignore_index=2")),
            (Input((7, 3), "probabilities"), "label_smoothing=0.1"),
        ]
    ),
    *(
        Case(f"nn.mse_loss(a, b, {option})", M, M)
        for option in ("", "reduction='sum'", "reduction='none'")
    ),
    *(
        Case(f"nn.cross_entropy(a, b, {x})", (7, 3), target)
        for target in (labels(3, 7), Input((7, 3), "probabilities"))
        for x in ("", "reduction='sum'", "reduction='none'", "label_smoothing=0.1")
    ),
    Case(
        "nn.cross_entropy(a, b, ignore_index=1, label_smoothing=0.2)",
        (2, 4, 3),
        labels(3, 2, 4),
        torch="F.cross_entropy(a.transpose(1, 2), b, ignore_index=1, label_smoothing=0.2)",
    ),
    Case("nn.cross_entropy(a, b)", V, labels(19)),
]

CASES = ELEMENTWISE + ALONG_AXES + MOVEMENT + INDEXING + PRODUCTS + WINDOWS + LAYERS + LOSSES
CASES += CONSTANTS
