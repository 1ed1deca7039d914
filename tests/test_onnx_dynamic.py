"""Dynamic axes, in code as people write it: right at every size, or refused."""

import inspect
import math
import re

import einops
import numpy as np
import onnx
import pytest
from exported import exported
from onnxruntime.capi.onnxruntime_pybind11_state import InvalidArgument

import shapegrad as sg
from shapegrad import nn

SEQUENCE = [{0: "batch", 1: "length"}]
POSITIONS, MASK = sg.tensor(np.arange(96.0).reshape(16, 6), dtype=sg.f32), sg.tri(16)

EXPRESSIONS = """
    x.reshape((b, t, 2, c // 2)).transpose(1, 2)
    x.reshape(-1), x.reshape((b * t, -1)), x.reshape((b, -1)), x.flatten(1)
    sg.arange(t), sg.arange(3, t), sg.arange(t, 0, -2), sg.arange(0, t, 0.5), sg.linspace(0, 1, t)
    x + POSITIONS[:t], POSITIONS[:t] + x, x + POSITIONS[-t:], x + POSITIONS[sg.arange(t)]
    MASK[:t, :t] @ x, sg.tri(t), sg.tri(t, t + 2, -2), sg.eye(t, b), sg.ones((t, t)).triu(t - 2)
    sg.concat([sg.zeros((b, 1, c)), x], 1), POSITIONS[0].broadcast_to((b, t, c))
    x.mean(1), x.var((0, 1)), x.std(1, ddof=1), x.sum(1) / x.shape[1], x / x.size, x - t
    x * t**-0.5, x / math.sqrt(x.shape[-1]), x * (1 / t), x * np.sqrt(t), np.float32(2) * t * x
    x[:, -1], x[:, t - 1], x[:, t // 2], x[-1, 0], x.narrow(1, t - 1, 1), x.narrow(1, -t, t)
    x[:, :4], x[:, -4:], x[:, 2:-1], x[:, 1::2], x[:, 5:1:-2], x[:, -7::-1], x[:, : t // 2]
    x[:, :4].mean(1), x[:, -4:].sum(1) / x[:, -4:].shape[1], sg.arange(x[:, 2:9:3].shape[1])
    x[:, 2:] - x[:, :-2], x.diff(axis=1), x[:, :-1] * x[:, 1:]
    x[:, ::2].repeat(2, axis=1).flatten(), x[:, 1::2].flatten(1), sg.concat([x[:, 1::2]] * 2, 1)
    x.pad([(0, 0), (0, -t % 4), (0, 0)]).reshape((b, -1, 4, c)), x.roll(t // 2, 1), x.tile((t, 1))
    x[:, : math.ceil(t / 3)], x[:, : math.floor(t * 0.7)], sg.full((), abs(t - 5)), x.topk(b, 0)
    x.reshape((np.prod(x.shape[:2]), c)), x.reshape((math.prod(x.shape[:2]), c)), x * (t % 3)
    sg.tensor(t), sg.tensor([[b, 2], [t, 3]]), sg.tensor([1 / t, 2]), sg.tensor(t, dtype=sg.f64)
    x if isinstance(t, int) else -x, x if x.shape == (b, t, c) else -x
    einops.rearrange(x, "b t (h d) -> (b h) t d", h=2), einops.reduce(x, "b t c -> b c", "mean")
    x[x > 0].mean(), x[x[..., 0] > 0] * x[x[..., 0] > 0], x[x > 9], sg.arange(x[x > 0].shape[0])
    sg.vmap(lambda y: y.T @ y / y.shape[0])(x), sg.vmap(sg.grad(lambda y: y.sin().sum()), 1)(x)
    sg.grad(lambda y: (y[:, 1:] * POSITIONS[: t - 1]).square().sum())(x)
    sg.jvp(lambda y: y.softmax(1), (x,), (x,)), sg.einsum("btc,bsc,bsd->btd", x, x, x)
    nn.attention(x, x, x, causal=True), nn.max_pool1d(x.transpose(1, 2), t), x.median(1)
    nn.avg_pool1d(x.transpose(1, 2), t), sg.fft.irfft(sg.fft.rfft(x, axis=1), t, 1)
""".strip().splitlines()


@pytest.mark.parametrize("source", [x.strip() for x in EXPRESSIONS])
@pytest.mark.parametrize("example", [(2, 5, 6), (1, 1, 6)], ids=str)
def test_an_expression_is_right_at_every_size(source, example, tmp_path):
    def f(x):
        b, t, c = x.shape
        return eval(source, globals() | {"einops": einops, "x": x, "b": b, "t": t, "c": c})

    model = exported(tmp_path, f, sg.randn(example), dynamic=SEQUENCE)
    for batch, length in [(2, 5), (1, 1), (3, 2), (1, 3), (2, 4), (4, 7), (2, 16)]:
        model.agrees(f, sg.randn((batch, length, 6)))


class Gpt(nn.Module):
    def __init__(self, context=12, width=8):
        self.context, self.tokens = context, nn.Embedding(20, width)
        self.positions = nn.Parameter(sg.randn((context, width)))
        self.mask = nn.Buffer(sg.tri(context, dtype=sg.bool_), persistent=False)
        self.qkv, self.norm = nn.Linear(width, 3 * width), nn.LayerNorm(width)

    def __call__(self, ids):
        b, t = ids.shape
        assert t <= self.context, f"{t} tokens are too many"
        x = self.tokens(ids) + self.positions[:t]
        c = x.shape[-1]
        parts = self.qkv(self.norm(x)).split(3, -1)
        q, k, v = (y.reshape((b, t, 2, c // 2)).transpose(1, 2) for y in parts)
        scores = q @ k.transpose(-2, -1) / math.sqrt(k.shape[-1])
        mixed = scores.masked_fill(~self.mask[:t, :t], -math.inf).softmax() @ v
        return (x + mixed.transpose(1, 2).reshape((b, t, c))) @ self.tokens.weight.T


def line_of(function, text):
    lines, first = inspect.getsourcelines(function)
    number = first + next(at for at, line in enumerate(lines) if text in line)
    return re.escape(f"{__file__}:{number}")


def test_a_gpt_checks_its_context(tmp_path):
    gpt = Gpt()
    model = exported(tmp_path, gpt, sg.randint(0, 20, (2, 5)), dynamic=SEQUENCE)
    for shape in [(1, 1), (3, 12), (2, 7)]:
        model.agrees(gpt, sg.randint(0, 20, shape))
    assert model.session.get_outputs()[0].shape == ["batch", "length", 20]
    assert model.session.get_modelmeta().custom_metadata_map == {"requires": "length <= 12"}
    with pytest.raises(InvalidArgument, match="the model requires length <= 12"):
        model(sg.randint(0, 20, (1, 13)))


def limited(x):
    if x.shape[1] > 8:
        raise ValueError("too long")
    return x


def even(x):
    assert x.shape[1] % 2 == 0
    return x


def not_single(x):
    if x.shape[1] == 1:
        raise ValueError("too short")
    return x


def limited_area(x):
    assert x.shape[0] * x.shape[1] < 24.5
    return x


def either(x):
    assert x.shape[0] == 1 or x.shape[1] <= 4
    return x


@pytest.mark.parametrize(
    ("f", "good", "bad"),
    [
        (limited, (9, 8), (1, 9)),
        (even, (3, 10), (2, 5)),
        (not_single, (1, 2), (2, 1)),
        (limited_area, (8, 3), (5, 5)),
        (either, (1, 9), (2, 5)),
    ],
)
def test_a_guard_becomes_a_check(f, good, bad, tmp_path):
    model = exported(tmp_path, f, sg.randn((2, 4)), dynamic=SEQUENCE)
    model.agrees(f, sg.randn(good))
    with pytest.raises(InvalidArgument, match="the model requires"):
        model(sg.randn(bad))


def test_a_decision_that_changes_nothing_needs_no_check(tmp_path):
    def f(x):
        if x.shape[1] > 100:
            print("this may be slow")
        return x * 2

    model = exported(tmp_path, f, sg.randn((2, 4)), dynamic=SEQUENCE)
    assert model.operators == ["Mul"]
    model.agrees(f, sg.randn((1, 200)))


BRANCHES = [
    lambda x: x * 2 if x.shape[1] > 1 else x,
    lambda x: x * 2 if x.shape[1] == 1 else x,
    lambda x: x * 2 if x.shape[1] % 2 else x,
    lambda x: x * 2 if x.shape[1] in (700, 900) else x,
    lambda x: x * 2 if x.shape[1] / 3 > 400.5 else x,
    lambda x: x * 2 if x.shape[0] == x.shape[1] else x,
    lambda x: x * 2 if x.shape == (2, 4) else x,
    lambda x: x * 2 if x.shape[0] > 50 and x.shape[1] > 50 else x,
    lambda x: x * min(x.shape[1], 512),
    lambda x: x * (2 if x.shape[1] < 10_000 else 3),
]


@pytest.mark.parametrize("f", BRANCHES)
def test_a_branch_is_refused(f, tmp_path):
    message = (
        rf"branches on the dynamic axis .*'(length|batch)'.*, at {line_of(f, 'lambda')}.*assert"
    )
    with pytest.raises(sg.ExportError, match=message):
        exported(tmp_path, f, sg.randn((2, 4)), dynamic=SEQUENCE)
    assert not list(tmp_path.iterdir())


def test_an_assertion_settles_a_later_branch(tmp_path):
    def f(x):
        assert x.shape[1] > 1
        return x * 2 if x.shape[1] > 1 else x

    exported(tmp_path, f, sg.randn((2, 4)), dynamic=SEQUENCE).agrees(f, sg.randn((1, 2)))


def swallows_the_error(x):
    try:
        return x / len(x)
    except Exception:
        return x


@pytest.mark.parametrize(
    ("f", "fix"),
    [
        (lambda x: x / len(x), r"x\.shape\[0\] for len\(x\)"),
        (lambda x: x / int(x.shape[0]), r"drop int\(\)"),
        (lambda x: sg.stack([row * 2 for row in x]), "replace a loop"),
        (lambda x: sum(x[i] for i in range(x.shape[0])), "replace a loop"),
        (lambda x: sg.concat([x] * x.shape[0]), "Python needs its value"),
        (lambda x: x / math.sqrt(x.shape[0]), r"n \*\* 0\.5"),
        (lambda x: x * math.log(x.shape[0] + 1), r"sg\.full"),
        (lambda x: x * np.log(x.shape[0]), r"sg\.full"),
        (lambda x: x * sg.tensor(np.ones((x.shape[0], 1)), dtype=sg.f32), "Python needs its value"),
        (lambda x: x * {2: 5}.get(x.shape[0], 1), "a key of a dict"),
        (swallows_the_error, "Python needs its value"),
    ],
)
def test_python_cannot_have_the_value(f, fix, tmp_path):
    line = line_of(f, "len(x)" if f is swallows_the_error else "lambda")
    with pytest.raises(sg.ExportError, match=rf"'batch'.*{line}: .*{fix}.*out of `dynamic`"):
        exported(tmp_path, f, sg.randn((2, 4)), dynamic=SEQUENCE)


def test_a_fixed_axis_is_an_int(tmp_path):
    def f(x):
        return sg.stack([row / len(x) for row in x]) * math.log(int(x.shape[0]))

    exported(tmp_path, f, sg.randn((2, 4)), dynamic=[{1: "length"}]).agrees(f, sg.randn((2, 9)))


def test_an_axis_that_the_model_fixes_is_refused(tmp_path):
    with pytest.raises(sg.ExportError, match=r"'width' is dynamic, but .* only where it is 4, at"):
        exported(tmp_path, nn.Linear(4, 2), sg.randn((2, 4)), dynamic=[{-1: "width"}])
    with pytest.raises(sg.ExportError, match=r"'batch' is dynamic, but .* only where it is 2, at"):
        exported(tmp_path, sg.maximum, *[sg.randn((2, 4))] * 2, dynamic=[{0: "batch"}, {}])


def test_two_names_that_must_match_are_checked(tmp_path):
    model = exported(tmp_path, sg.maximum, sg.randn(3), sg.randn(3), dynamic=[{0: "m"}, {0: "n"}])
    model.agrees(sg.maximum, sg.randn(5), sg.randn(5))
    with pytest.raises(InvalidArgument, match="the model requires m == n"):
        model(sg.randn(5), sg.randn(1))


def test_one_name_with_two_sizes_is_checked(tmp_path):
    def f(a, b):
        return a.sum() + b.sum() / b.shape[0]

    model = exported(tmp_path, f, sg.randn(3), sg.randn(3), dynamic=[{0: "n"}, {0: "n"}])
    model.agrees(f, sg.randn(5), sg.randn(5))
    with pytest.raises(InvalidArgument, match="the model requires axis 0 of b == n"):
        model(sg.randn(5), sg.randn(4))


def test_a_mistake_in_the_example_has_its_usual_error(tmp_path):
    with pytest.raises(sg.ShapeError, match="shapes do not broadcast"):
        exported(tmp_path, sg.maximum, sg.randn(3), sg.randn(4), dynamic=[{0: "m"}, {0: "n"}])
    with pytest.raises(sg.ShapeError, match="reshape"):
        exported(tmp_path, lambda x: x.reshape((-1, 2)), sg.randn(3), dynamic=[{0: "n"}])


@pytest.mark.parametrize(
    "f",
    [
        lambda x: x.split([x.shape[0] - 4, 4]),
        lambda x: x.split(2),
        lambda x: x[3:].max(),
        lambda x: x.narrow(0, 2, 3),
        lambda x: x.reshape((-1, 2)),
        lambda x: nn.max_pool1d(x[None], 4, 2),
    ],
)
def test_a_size_that_the_library_refuses_is_refused_by_the_model(f, tmp_path):
    model = exported(tmp_path, f, sg.randn(6), dynamic=[{0: "n"}])
    model.agrees(f, sg.randn(8))
    with pytest.raises(sg.ShapeError):
        f(sg.randn(3))
    with pytest.raises(InvalidArgument, match="the model requires"):
        model(sg.randn(3))


def test_a_decision_on_a_count_is_refused(tmp_path):
    with pytest.raises(sg.ExportError, match=r"a tensor's values decide.*sg\.where"):
        exported(tmp_path, lambda x: x if x[x > 0].shape[0] else -x, sg.randn(3))


class UNet(nn.Module):
    def __init__(self):
        self.first, self.norm = nn.Conv2d(2, 3, 3, padding=1), nn.BatchNorm2d(3)
        self.down, self.up = nn.Conv2d(3, 3, 3, 2, 1), nn.ConvTranspose2d(3, 3, 2, 2)
        self.head = nn.Linear(3, 2)

    def __call__(self, x):
        skip = self.norm(self.first(x)).relu()
        low = nn.max_pool2d(skip, 2)
        lowest = nn.interpolate(self.down(low), low.shape[2:], mode="bilinear")
        joined = sg.concat([self.up(low + lowest), skip], 1)
        return joined, self.head(nn.adaptive_avg_pool2d(low, 1).flatten(1)), low.flatten(1)


def test_images_of_any_size(tmp_path):
    net, dynamic = UNet().eval(), [{0: "batch", 2: "height", 3: "width"}]
    model = exported(tmp_path, net, sg.randn((1, 2, 8, 8)), dynamic=dynamic)
    assert {"Conv", "ConvTranspose", "MaxPool", "Resize", "BatchNormalization"} < {*model.operators}
    for shape in [(2, 2, 6, 10), (1, 2, 2, 14)]:
        model.agrees(net, sg.randn(shape))
    with pytest.raises(InvalidArgument, match="height"):  # the skip does not fit, in shapegrad too
        model(sg.randn((1, 2, 7, 8)))


@pytest.mark.parametrize("layer", [nn.LSTM, nn.GRU, nn.RNN])
def test_a_recurrent_layer_is_one_operator_for_each_sweep(layer, tmp_path):
    m = layer(3, 4, 2, bidirectional=True)
    model = exported(tmp_path, m, sg.randn((2, 5, 3)), dynamic=SEQUENCE)
    assert model.operators.count(layer.__name__) == 4
    assert "Gemm" not in model.operators
    model.agrees(m, sg.randn((3, 40, 3)))


def test_sizes_are_outputs_too(tmp_path):
    model = exported(tmp_path, lambda x: (x, x.shape[1] * 2), sg.randn((2, 4)), dynamic=SEQUENCE)
    assert model(sg.randn((1, 7)))[1] == 14


def test_an_empty_axis_is_right_or_refused(tmp_path):
    def mean(x):
        return x.mean(1), x.sum(1), x.any(1)

    def last(x):
        return x[:, -1:].shape[1] + x.sum(1)

    example, empty = sg.randn((2, 4)), sg.randn((2, 0))
    exported(tmp_path, mean, example, dynamic=SEQUENCE).agrees(mean, empty)
    with pytest.raises(InvalidArgument, match="the model requires length >= 1"):
        exported(tmp_path, last, example, dynamic=SEQUENCE)(empty)


def test_an_empty_batch(tmp_path):
    net = nn.Sequential(nn.Linear(3, 4), nn.ReLU(), nn.LayerNorm(4), nn.Flatten())
    model = exported(tmp_path, net, sg.randn((2, 5, 3)), dynamic=SEQUENCE)
    model.agrees(net, sg.randn((0, 5, 3)))
    assert not onnx.load(model.path).metadata_props
