"""Rows for the functions behind layers."""

from harness import Case, mask, positive

from cases._arguments import CUBE, M, V

Q, K, VALUES = (2, 2, 3, 4), (2, 2, 5, 4), (2, 2, 5, 3)
ATTEND = "F.scaled_dot_product_attention"

CASES = [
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
