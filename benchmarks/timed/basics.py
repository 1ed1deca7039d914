"""Products, windows, reductions and the commonest functions."""

from timed.operation import IMAGES, SQUARE, Operation

LARGE_PRODUCTS = [Operation("a @ b", [(n, n)] * 2) for n in (1024, 2048)]
OPERATIONS = [
    *(Operation("a @ b", [(n, n)] * 2) for n in (64, 127, 256, 509)),
    *LARGE_PRODUCTS,
    Operation("a @ b", [(509, 509)] * 2, dtype="float64"),
    Operation("a @ b", [(4096, 64), (64, 16)]),
    Operation("a @ b", [(16, 4096), (4096, 64)]),
    Operation("a @ b", [(2048, 2048), (2048,)]),
    Operation("a @ b", [(64, 64, 32), (64, 32, 64)]),
    *(Operation("nn.linear(a, b)", [(rows, 768), (3072, 768)]) for rows in (1, 8, 32)),
    Operation("nn.conv2d(a, b, None, 1, 1)", [*IMAGES, (64, 64, 3, 3)]),
    Operation("nn.conv2d(a, b, None, 1, 1)", [(8, 256, 14, 14), (256, 256, 3, 3)]),
    Operation("nn.conv2d(a, b, None, 2, 3)", [(4, 3, 224, 224), (64, 3, 7, 7)]),
    Operation("nn.conv2d(a, b)", [*IMAGES, (128, 64, 1, 1)]),
    Operation("nn.conv2d(a, b, None, 1, 1, 1, 64)", [*IMAGES, (64, 1, 3, 3)]),
    Operation("nn.conv_transpose2d(a, b, None, 2, 1)", [*IMAGES, (64, 32, 4, 4)]),
    Operation("nn.max_pool2d(a, 3, 2, 1)", IMAGES),
    Operation("nn.avg_pool2d(a, 2)", IMAGES),
    *(Operation(f"nn.{name}_pool2d(a, 224)", [(4, 16, 224, 224)]) for name in ("avg", "max")),
    Operation("nn.avg_pool2d(a, 32)", [(4, 16, 224, 224)]),
    Operation("a.mean((2, 3))", [(4, 16, 224, 224)]),
    Operation("nn.upscale2d(a, 2)", IMAGES, "nn.interpolate(a, None, 2)"),
    Operation(
        "nn.upscale2d(a, 2, mode='bilinear')", IMAGES, "nn.interpolate(a, None, 2, 'bilinear')"
    ),
    *(Operation(f"a.softmax({axis})", SQUARE) for axis in (1, 0)),
    Operation("nn.layer_norm(a, (768,), b, b)", [(1024, 768), (768,)]),
    *(
        Operation(
            "nn.attention(a, b, c, causal=True)",
            [shape] * 3,
            "nn.scaled_dot_product_attention(a, b, c, is_causal=True)",
        )
        for shape in ((12, 4, 64, 32), (1, 12, 1024, 64))
    ),
    *(Operation(f"a.sum({axis})", SQUARE) for axis in ("", 0, 1)),
    *(Operation(f"a.max({axis})", SQUARE, f"a.amax({axis})") for axis in (0, 1)),
    *(Operation(f"a.{name}(1)", SQUARE) for name in ("var", "argmax")),
    Operation("a.mean((0, 2, 3))", IMAGES),
    Operation("a.broadcast_to((10000, 1000)).mean()", [(1000,)]),
    *(Operation("a + b", [*SQUARE, shape]) for shape in ((1000, 1000), (1000,), (1000, 1))),
    Operation("a + b", [*IMAGES, (64, 1, 1)]),
    Operation("a.T.contiguous()", SQUARE),
    Operation("lib.where(a > 0, a, b)", SQUARE * 2),
    Operation("lib.concat([a, b], 1)", SQUARE * 2),
    *(Operation(f"a.{name}()", SQUARE) for name in ("exp", "tanh", "erf", "sin", "sigmoid")),
    *(Operation(f"a.{name}()", SQUARE, dtype="float64") for name in ("exp", "erf")),
    Operation("a.gelu()", SQUARE, "nn.gelu(a)"),
    Operation("a.abs() ** 1.5", SQUARE),
    Operation("nn.dropout(a, 0.1)", SQUARE),
    Operation("nn.embedding(ids, a)", [(5000, 256)]),
    Operation("a.index_add(0, ids // 1000, a)", [(5000, 256)]),
    Operation("nn.cross_entropy(a, ids)", SQUARE),
    Operation("nn.mse_loss(a, b)", SQUARE * 2),
    *(Operation(f"a.{call}", SQUARE) for call in ("cumsum(1)", "norm()", "sort()", "topk(10)")),
    Operation(
        "a.pad(((0, 0), (0, 0), (1, 1), (1, 1)), 'reflect')",
        IMAGES,
        "nn.pad(a, [1] * 4, 'reflect')",
    ),
    Operation("lib.randn(a.shape)", SQUARE),
    *(
        Operation("m(a)", [(32, 50, 128)], layer=f"{name}(128, 256, batch_first=True)")
        for name in ("LSTM", "GRU")
    ),
    Operation("m(a)", IMAGES, layer="BatchNorm2d(64)"),
    Operation("m(a)", [(256, 512)], layer="BatchNorm1d(512)"),
]
