"""Rows for bags of embeddings, recurrent cells and stacks of transformer layers."""

from harness import Case, LayerCase, labels

FUTURE = "torch.ones(2, 2).triu(1).bool()"
SMALL = "3, 1, 1, 0.0, batch_first=True, bias=False"


def _with_offsets(call, offsets):
    ours = f"sg.tensor({offsets}, device=a.device)"
    return {"call": call.format(ours), "torch": call.format(f"torch.tensor({offsets})")}


def _bags(options, *inputs):
    source = f"nn.embedding_bag(a, b, sg.tensor([0, 2, 2], device=b.device), {options})"
    twin = f"F.embedding_bag(a, b, torch.tensor([0, 2, 2]), {options})"
    return Case(source, labels(4, 5), (4, 3), *inputs, torch=twin)


CASES = [
    _bags("mode='sum', per_sample_weights=c", (5,)),
    _bags("mode='max'"),
    Case("nn.embedding_bag(a, b)", labels(4, 2, 3), (4, 3)),
]
LAYER_CASES = [
    LayerCase("EmbeddingBag(3, 2, mode='max', padding_idx=0)", labels(3, 4, 2)),
    LayerCase(
        "EmbeddingBag(3, 2, include_last_offset=True, padding_idx=-1)",
        labels(3, 7),
        **_with_offsets("m(a, {})", [0, 0, 4, 7]),
    ),
    LayerCase("RNN(2, 3, batch_first=True)", (2, 3, 2), (1, 2, 3), call="m(a, b)[0]"),
    LayerCase("RNN(2, 2, 1, 'relu', False, True, 0.0, True)", (2, 2, 2), call="m(a)[1]"),
    LayerCase("RNNCell(2, 3, False, 'relu')", (2, 2), (2, 3), call="m(a, b)"),
    LayerCase("GRUCell(2, 3)", (2,), call="m(a, m(a).tanh())"),
    LayerCase(
        "LSTMCell(2, 3)", (2, 2), (2, 3), (2, 3), call="m(a, (m(a, (b, c))[0].tanh(), c))[1]"
    ),
    LayerCase(
        "MultiheadAttention(2, 2, batch_first=True, kdim=3, vdim=1)",
        (1, 3, 2),
        (1, 2, 3),
        (1, 2, 1),
        call="m(a, b, c)",
        torch="m(a, b, c)[0]",
    ),
    LayerCase(
        f"TransformerEncoder(nn.TransformerEncoderLayer({SMALL}), 1, nn.LayerNorm(3, bias=False))",
        (1, 2, 3),
        call="m(a, causal=True)",
        torch=f"m(a, {FUTURE})",
    ),
    LayerCase(
        f"TransformerDecoder(nn.TransformerDecoderLayer({SMALL}), 1)",
        (1, 2, 3),
        (1, 2, 3),
        call="m(a, b, causal=True)",
        torch=f"m(a, b, {FUTURE})",
    ),
]
