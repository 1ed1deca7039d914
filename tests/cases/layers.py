"""Rows for the basic layers."""

from harness import LayerCase, labels, mask

IMAGES, SEQUENCES, OTHERS = (2, 4, 5, 6), (2, 3, 4), (2, 5, 4)
FUTURE = "torch.ones(3, 3).triu(1).bool()"
SMALL = "4, 2, 6, 0.0"


def _seen(name):
    """A mask in which every query sees some key: PyTorch's layers give NaN for none."""
    return f"({name} | (sg.arange({name}.shape[-1], device={name}.device) == 0))"


def _hidden(name):
    return f"~({name} | (torch.arange({name}.shape[-1]) == 0))"


def _recurrent(options):
    lstm, gru = (f"{kind}(4, 3, batch_first=True{options})" for kind in ("LSTM", "GRU"))
    state, inputs = ((4, 2, 3), (2, 2, 4)) if options else ((1, 2, 3), OTHERS)
    return [
        LayerCase(lstm, inputs, call="m(a)[0]"),
        *(LayerCase(lstm, inputs, state, state, call=f"m(a, (b, c))[1][{i}]") for i in (0, 1)),
        LayerCase(gru, inputs, call="m(a)[0]"),
        LayerCase(gru, inputs, state, call="m(a, b)[1]"),
    ]


def _padded(layer, part, *state):
    """PyTorch packs the sequences, and pads its outputs again."""
    start = ["None", "c", "(c, d)"][len(state)]
    packed = f"m(torch.nn.utils.rnn.pack_padded_sequence(a, b + 1, True, False), {start})"
    theirs = f"torch.nn.utils.rnn.pad_packed_sequence({packed}[0], True, total_length=3)[0]"
    return LayerCase(
        f"{layer}, batch_first=True, bidirectional=True)",
        *((4, 3, 2), labels(3, 4), *state),
        call=f"m(a, {start}, lengths=b + 1){part}",
        torch=theirs if part == "[0]" else packed + part,
    )


LAYER_CASES = [
    _padded("LSTM(2, 2, 2", "[0]"),
    _padded("LSTM(2, 2", "[1][1]", (2, 4, 2), (2, 4, 2)),
    _padded("GRU(2, 2", "[1]", (2, 4, 2)),
    _padded("RNN(2, 2, nonlinearity='relu'", "[0]"),
    LayerCase("Linear(4, 3)", SEQUENCES),
    LayerCase("Linear(4, 3, False)", (4,)),
    LayerCase("Embedding(5, 3)", labels(5, 2, 4)),
    LayerCase("Embedding(3, 2, padding_idx=-2)", labels(3, 9)),
    LayerCase("Conv1d(3, 2, 2, 2, 1)", SEQUENCES),
    LayerCase("Conv1d(3, 3, 2, padding='same', groups=3, padding_mode='circular')", SEQUENCES),
    LayerCase("Conv2d(4, 2, (3, 2), 2, (1, 0), 1, 2, False)", IMAGES),
    *(
        LayerCase(f"Conv2d(4, 2, 3, padding=(1, 2), padding_mode='{x}')", IMAGES)
        for x in ("reflect", "replicate")
    ),
    LayerCase("ConvTranspose2d(4, 2, 3, 2, 1, 1, 2, True, 2)", IMAGES),
    *(LayerCase("BatchNorm1d(3)", shape) for shape in ((4, 3), SEQUENCES)),
    *(
        LayerCase(f"BatchNorm2d(4{x})", IMAGES, call="m(m(a).sin())")
        for x in ("", ", 0.1, None", ", affine=False", ", track_running_stats=False")
    ),
    *(LayerCase(f"GroupNorm(2, 4{x})", IMAGES) for x in ("", ", 0.1, False")),
    *(
        LayerCase(f"LayerNorm({x})", SEQUENCES)
        for x in ("4", "(3, 4), bias=False", "4, 0.1, False")
    ),
    *(LayerCase(f"RMSNorm({x})", SEQUENCES) for x in ("4", "(3, 4), 0.1, False")),
    *(LayerCase(f"PReLU({x})", SEQUENCES) for x in ("", "3, 0.1")),
    *(
        LayerCase(x, SEQUENCES)
        for x in ("Identity()", "ReLU()", "GELU()", "Tanh()", "Sigmoid()", "SiLU()")
    ),
    *(LayerCase(x, SEQUENCES) for x in ("LeakyReLU(0.2)", "Softmax(1)", "Dropout(0.0)")),
    *(LayerCase(f"MaxPool2d({x})", IMAGES) for x in ("2", "3, 2, 1, ceil_mode=True")),
    LayerCase("MinPool2d(2, 1)", IMAGES, twin="MaxPool2d(2, 1)", torch="-m(-a)"),
    *(LayerCase(f"AvgPool2d({x})", IMAGES) for x in ("2", "3, 2, 1, True, False")),
    LayerCase("GlobalAvgPool2d()", IMAGES, twin="AdaptiveAvgPool2d(1)", torch="m(a).flatten(1)"),
    LayerCase("GlobalMaxPool2d()", IMAGES, twin="AdaptiveMaxPool2d(1)", torch="m(a).flatten(1)"),
    LayerCase("GlobalMinPool2d()", IMAGES, twin="AdaptiveMaxPool2d(1)", torch="-m(-a).flatten(1)"),
    LayerCase("Upscale2d(2)", IMAGES, twin="Upsample(None, 2)"),
    LayerCase(
        "Upscale2d(size=(7, 3), mode='bilinear')", IMAGES, twin="Upsample((7, 3), None, 'bilinear')"
    ),
    *(LayerCase(f"Flatten({x})", IMAGES) for x in ("", "0, 1")),
    LayerCase("Unflatten(-1, (2, -1))", IMAGES),
    LayerCase("Sequential(nn.Tanh(), nn.Flatten())", IMAGES),
    LayerCase("Residual(nn.Tanh())", IMAGES, twin="Tanh()", torch="a + m(a)"),
    LayerCase(
        "SplitInto(nn.Tanh(), nn.Flatten())", IMAGES, call="m(a)[1]", twin="Flatten()", torch="m(a)"
    ),
    LayerCase(
        "AddInto(nn.Tanh(), nn.Identity())",
        IMAGES,
        IMAGES,
        call="m((a, b))",
        twin="Tanh()",
        torch="m(a) + b",
    ),
    LayerCase(
        "MultiheadAttention(4, 2, bias=False, batch_first=True)",
        SEQUENCES,
        call="m(a, causal=True)",
        torch=f"m(a, a, a, attn_mask={FUTURE})[0]",
    ),
    LayerCase(
        "MultiheadAttention(4, 1, batch_first=True)",
        (3, 4),
        (5, 4),
        call="m(a, b)",
        torch="m(a, b, b)[0]",
    ),
    LayerCase(
        "MultiheadAttention(4, 2, batch_first=True)",
        SEQUENCES,
        OTHERS,
        OTHERS,
        mask(3, 5),
        mask(2, 5),
        call=f"m(a, b, c, mask={_seen('d')}, key_mask={_seen('e')})",
        torch=f"m(a, b, c, {_hidden('e')}, attn_mask={_hidden('d')})[0]",
    ),
    LayerCase(
        "MultiheadAttention(4, 2, batch_first=True)",
        SEQUENCES,
        (3, 3),
        mask(2, 3),
        call=f"m(a, mask=b, key_mask={_seen('c')})",
        torch=f"m(a, a, a, torch.where({_hidden('c')}, -torch.inf, 0).double(), attn_mask=b)[0]",
    ),
    *(
        case
        for options in ("batch_first=True", "'gelu', 0.1, True, True, False")
        for case in (
            LayerCase(
                f"TransformerEncoderLayer({SMALL}, {options})",
                SEQUENCES,
                mask(2, 3),
                call=f"m(a, key_mask={_seen('b')}, causal=True)",
                torch=f"m(a, {FUTURE}, {_hidden('b')})",
            ),
            LayerCase(
                f"TransformerDecoderLayer({SMALL}, {options})",
                SEQUENCES,
                OTHERS,
                mask(3, 5),
                call=f"m(a, b, memory_mask={_seen('c')}, causal=True)",
                torch=f"m(a, b, {FUTURE}, {_hidden('c')})",
            ),
        )
    ),
    LayerCase(
        "Transformer(4, 2, 2, 1, 6, 0.0, batch_first=True)",
        OTHERS,
        SEQUENCES,
        mask(2, 5),
        call=f"m(a, b, src_key_mask={_seen('c')}, causal=True)",
        torch=f"m(a, b, None, {FUTURE}, None, {_hidden('c')}, None, {_hidden('c')})",
    ),
    *_recurrent(""),
    *_recurrent(", num_layers=2, bias=False, bidirectional=True"),
]
