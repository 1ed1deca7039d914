"""`export_onnx`: its arguments, the model's names, state, transforms, and the files."""

import dataclasses
import errno
import os
import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np
import onnx
import pytest
from exported import Model, exported
from onnxruntime.quantization import quantize_dynamic

import shapegrad as sg
from examples import imported
from shapegrad import nn
from shapegrad._onnx import writing

BATCH = [{0: "batch"}]


def stored(model):
    return {
        x.name: onnx.numpy_helper.to_array(x) for x in model.graph.initializer if x.name[0] != "/"
    }


def mlp(width=4):
    return nn.Sequential(
        nn.Linear(width, width), nn.GELU(), nn.LayerNorm(width), nn.Linear(width, width)
    )


@dataclasses.dataclass
class Pair:
    left: object
    right: object


def test_names_follow_the_parameters_and_the_results(tmp_path):
    def f(x, state, batch, pair, scale, *rest):
        total = x + state[0] + state[1] + batch["ids"] + pair.left + rest[0]
        return {"logits": total * scale, "parts": [x, None, Pair(total, total)], "x": sg.ones(2)}

    x = sg.randn(3)
    inputs = x, (x + 1, x + 2), {"ids": x + 3}, Pair(x + 4, None), 2.5, x + 5
    model = exported(tmp_path, f, *inputs)
    assert model.inputs == ["x", "state_0", "state_1", "batch_ids", "pair_left", "rest_0"]
    assert model.outputs == ["logits", "parts_0", "parts_2_left", "parts_2_right", "x_1"]
    model.agrees(f, *inputs)


def test_the_axes_of_containers(tmp_path):
    def f(batch, state):
        return batch["a"].sum() + batch["b"].sum(), state[0] + state[1]

    inputs = {"a": sg.randn(2), "b": sg.randn((3, 4))}, (sg.randn(5), sg.randn(5))
    model = exported(tmp_path, f, *inputs, dynamic=[{"b": {-1: "n"}}, {0: "m"}])
    assert [x.shape for x in model.session.get_inputs()] == [[2], [3, "n"], ["m"], ["m"]]
    assert model.outputs == ["output_0", "output_1"]


def test_one_tensor_given_twice_is_two_inputs(tmp_path):
    x = sg.randn(3)
    exported(tmp_path, sg.atan2, x, x).agrees(sg.atan2, x, -x)


@pytest.mark.parametrize("wrap", [lambda m: m, sg.compile, sg.checkpoint, lambda m: lambda x: m(x)])
def test_initializers_are_the_state(wrap, tmp_path):
    net = nn.Sequential(mlp(), nn.BatchNorm1d(5)).eval()
    f, x = wrap(net), sg.randn((2, 5, 4))
    f(x)
    model = exported(tmp_path, f, x, dynamic=BATCH)
    state = {k: v.numpy() for k, v in net.state_dict().items() if "num_batches" not in k}
    np.testing.assert_equal(stored(model), state)
    assert (model.inputs, model.outputs) == (["x"], ["output"])
    assert {"Gemm", "Gelu", "LayerNormalization"} < {*model.operators}
    model.agrees(f, sg.randn((7, 5, 4)))


def test_several_modules_go_under_their_variables(tmp_path):
    encoder, decoder, gain = nn.Linear(2, 2), nn.Linear(2, 2, False), nn.Parameter(sg.ones(2))
    model = exported(tmp_path, lambda x: decoder(encoder(x)) * gain, sg.randn(2))
    assert {*stored(model)} == {"encoder.weight", "encoder.bias", "decoder.weight", "gain"}


class Tied(nn.Module):
    def __init__(self, width=4):
        self.tokens, self.head = nn.Embedding(width, width), nn.Linear(width, width, False)
        self.head.weight = self.tokens.weight
        self.block = nn.Linear(width, width)

    def __call__(self, ids):
        return self.head(self.block(self.block(self.tokens(ids))))


def test_tied_weights_are_stored_once(tmp_path):
    net, ids = Tied(), sg.tensor([[1, 3, 0]])
    model = exported(tmp_path, net, ids)
    assert {*stored(model)} == {"tokens.weight", "block.weight.T", "block.bias"}
    model.agrees(net, ids)


class Decoder(nn.Module):
    def __init__(self):
        self.layer = nn.TransformerDecoderLayer(128, 4, 256)

    def __call__(self, x):
        return self.layer(x, x.sin(), causal=True)


@pytest.mark.parametrize(
    ("make", "example"),
    [
        (lambda: mlp(256), lambda n: sg.randn((2, n, 256))),
        (Decoder, lambda n: sg.randn((2, n, 128))),
        (lambda: Tied(256), lambda n: sg.randint(0, 256, (2, n))),
        (lambda: nn.LSTM(128, 128), lambda n: sg.randn((2, n, 128))),
    ],
    ids=["mlp", "decoder", "tied", "lstm"],
)
def test_quantising_makes_the_file_four_times_smaller(make, example, tmp_path):
    net, small = make().eval(), tmp_path / "small.onnx"
    model = exported(tmp_path, net, example(3), dynamic=[{0: "batch", 1: "length"}])
    quantize_dynamic(model.path, small, reduce_range=True)  # as the manual does, for any CPU
    assert os.path.getsize(model.path) / small.stat().st_size > 3.5
    x = example(5)
    actual, expected = Model(small)(x)[0], model(x)[0]
    assert np.linalg.norm(actual - expected) < 0.05 * np.linalg.norm(expected)


def test_weights_that_are_held_in_16_bits_and_adapters(tmp_path):
    net, weights, x = Decoder().eval(), tmp_path / "weights.safetensors", sg.randn((1, 3, 128))
    sg.save_tensors(weights, {k: v.astype(sg.bf16) for k, v in net.state_dict().items()})
    with nn.skip_init():
        net = Decoder().eval()
    with pytest.raises(sg.CheckpointError, match="has no values"):
        exported(tmp_path, net, x)
    sg.load(weights, net, frozen=True)
    nn.add_lora(net, ["linear1"], 2)
    for parameter in (x for x in net.parameters() if x.requires_grad):
        parameter.assign(sg.randn(parameter.shape) / 10)
    model = exported(tmp_path, net, x, dynamic=[{1: "length"}])
    assert stored(model)["layer.linear2.weight"].dtype == np.float32
    model.agrees(net, sg.randn((1, 5, 128)))


def test_a_cache_is_refused_and_keys_may_be_inputs(tmp_path):
    cache, x = nn.KVCache(1, 2, 8, 4), sg.randn((1, 2, 3, 4))
    with pytest.raises(sg.ExportError, match=r"a KVCache cannot be exported.*as inputs"):
        exported(tmp_path, lambda x: nn.attention(x, x, x, cache=cache), x)
    assert cache.length == 0

    def step(x, past):
        new = nn.rotary(x, past.shape[2])
        keys = sg.concat([past, new[:, :1]], 2)
        return nn.attention(new, keys, keys, causal="end", grouped=True), keys

    model = exported(tmp_path, step, x, sg.randn((1, 1, 2, 4)), dynamic=[{2: "new"}, {2: "past"}])
    for new, past in [(5, 0), (1, 5), (2, 6)]:
        model.agrees(step, sg.randn((1, 2, new, 4)), sg.randn((1, 1, past, 4)))


def test_a_custom_op_is_its_forward(tmp_path):
    cube = sg.custom_op(lambda x: x * x * x, lambda g, x: g * 3 * x * x)

    def f(x):
        return cube(x), sg.grad(lambda y: cube(y).sum())(x)

    exported(tmp_path, f, sg.randn(3), dynamic=BATCH).agrees(f, sg.randn(5))


def test_the_gradients_of_a_module(tmp_path):
    net = nn.Sequential(nn.Embedding(5000, 4), sg.checkpoint(mlp()))

    def f(ids):
        grads = net(ids.trace()).square().mean().backward()
        grads.clip_norm(0.1)
        return [grads[x] for x in net.parameters()]

    exported(tmp_path, f, sg.tensor([1, 7]), dynamic=BATCH).agrees(f, sg.tensor([3, 3, 4999]))


@pytest.mark.parametrize(
    "read",
    [
        lambda x: x * x.sum().item(),
        lambda x: x if x.sum() > 0 else -x,
        lambda x: sg.tensor(x.numpy()),
        lambda x: sg.tensor(np.exp(x)),
        lambda x: x[: x.argmax()],
        sg.custom_op(lambda x: sg.tensor(x.numpy()), lambda g, x: g),
    ],
)
def test_reading_a_value_is_refused(read, tmp_path):
    with pytest.raises(sg.ExportError, match=r"value is read in Python, at .*test_onnx.py:\d+"):
        exported(tmp_path, read, sg.randn(3))


def test_what_does_not_depend_on_the_inputs_may_be_read_and_needs_no_form(tmp_path):
    w, steps = nn.Parameter(sg.randn((3, 3))), nn.Buffer(sg.tensor(2))

    def f(x):
        rotation = sg.linalg.qr(w).Q
        return x @ rotation * w.abs().max().item() + int(steps) + sum(sg.arange(3).tolist())

    x = sg.randn(3)
    exported(tmp_path, f, x).agrees(f, x)


def test_an_operation_without_a_form_names_its_line(tmp_path):
    def f(x):
        return sg.linalg.eigh(x).eigenvalues

    line = f.__code__.co_firstlineno + 1
    with pytest.raises(sg.ExportError, match=rf"eigh has no ONNX form, at .*test_onnx.py:{line}: "):
        exported(tmp_path, f, sg.eye(2))


@pytest.mark.parametrize(
    "layer",
    [nn.Dropout(), nn.Dropout1d(), nn.BatchNorm1d(3), nn.TransformerEncoderLayer(4, 2, 4)],
    ids=lambda x: type(x).__name__,
)
def test_training_mode_is_refused_and_nothing_changes(layer, tmp_path):
    x, before = sg.randn((2, 3, 4)), {k: v.numpy() for k, v in layer.state_dict().items()}
    sg.seed(5)
    with pytest.raises(sg.ExportError, match=r"test_onnx.py:\d+.*Call eval\(\)"):
        sg.export_onnx(tmp_path / "model.onnx", layer, x)
    drawn = sg.randn(3).tolist()
    sg.seed(5)
    assert drawn == sg.randn(3).tolist()
    assert layer.training
    np.testing.assert_equal({k: v.numpy() for k, v in layer.state_dict().items()}, before)


def test_a_step_of_an_optimizer_is_refused(tmp_path):
    layer = nn.Linear(2, 1)
    optimizer, before = sg.optim.Adam(layer), layer.weight.tolist()

    def f(x):
        optimizer.step(layer(x.trace()).sum().backward())
        return x

    with pytest.raises(sg.ExportError, match="changes a parameter"):
        exported(tmp_path, f, sg.randn(2))
    assert layer.weight.tolist() == before


class Remembering(nn.Module):
    def __init__(self):
        self.calls, self.seen, self.table = 0, [], None

    def __call__(self, x):
        self.calls += 1
        self.seen.append(x * 2)
        if self.table is None:
            self.table = sg.arange(3.0).cos()
        return x * self.table


def test_attributes_are_left_as_they_were(tmp_path):
    m, x = Remembering(), sg.randn(3)
    model = exported(tmp_path, m, x)
    assert vars(m) == {"calls": 0, "seen": [], "table": None}
    model.agrees(m, x)


class Accumulating(nn.Module):
    def __init__(self):
        self.total = sg.zeros(3)

    def __call__(self, x):
        self.total = self.total + x
        return self.total


@pytest.mark.parametrize(
    "body",
    [
        "y = nn.rotary(x, self.position); self.position += x.shape[0]",
        "self.past[0].append(x); y = sg.concat(self.past[0])",
        "y = self.last = x if self.last is None else x + self.last",
        "y = self.new = x + getattr(self, 'new', 0)",
    ],
)
def test_state_of_any_kind_is_refused(body, tmp_path):
    class Stateful(nn.Module):
        def __init__(self):
            self.position, self.past, self.last = 0, ([],), None

        def __call__(self, x):
            exec(body, globals(), names := {"self": self, "x": x})
            return names["y"]

    model = Stateful()
    with pytest.raises(sg.ExportError, match=r"changes the attribute \w+, and a second gives"):
        sg.export_onnx(tmp_path / "model.onnx", model, sg.ones((2, 4)), dynamic=[{0: "n"}])
    assert vars(model) == vars(Stateful())


def test_slips_are_explained(tmp_path):
    path, x, both = tmp_path / "model.onnx", sg.ones((2, 3)), [{0: "b", 1: "t"}]
    with pytest.warns(sg.ShapegradWarning, match=r"works only where b \* t == 6"):
        sg.export_onnx(path, lambda x: x.reshape((3, 2)), x, dynamic=both)
    with pytest.raises(sg.ExportError, match="arithmetic and comparisons, and no more"):
        sg.export_onnx(path, lambda x: x * (x.shape[0] & 1), x, dynamic=both)
    with pytest.raises(TypeError, match=r"write \*inputs"):
        sg.export_onnx(path, nn.Linear(3, 1), (x,))


def test_state_in_an_attribute_is_refused(tmp_path):
    m = Accumulating()
    with pytest.raises(sg.ExportError, match=r"Accumulating\.total is read and then replaced"):
        exported(tmp_path, m, sg.randn(3))
    assert m.total.tolist() == [0, 0, 0]


def test_random_draws_are_made_by_the_runtime(tmp_path):
    def f(x):
        n, probs = x.shape[0], sg.tensor([0.2, 0.0, 0.8])
        normal = (
            sg.randn_like(x),
            sg.vmap(sg.randn_like)(x),
            sg.distributions.Normal(x, 1).rsample(),
        )
        classes = sg.multinomial(probs, n, True), sg.multinomial(probs.broadcast_to((n, 3)), 2)
        return (
            normal,
            sg.rand(n),
            sg.randint(2, 5, n),
            sg.bernoulli(x + 0.3),
            sg.randperm(n),
            classes,
        )

    model = exported(tmp_path, f, sg.zeros(2), dynamic=BATCH)
    after = sg.randn(3).tolist()
    sg.seed(0)
    assert after == sg.randn(3).tolist()

    *normal, uniform, ints, coins, order, classes, pairs = model(sg.zeros(20_000))
    np.testing.assert_allclose(np.cov(normal), np.eye(3), atol=0.06)
    means = [x.mean() for x in (uniform, ints, coins, classes, pairs[:, 0])]
    np.testing.assert_allclose(means, [0.5, 3, 0.3, 1.6, 1.6], atol=0.04)
    assert ({*ints}, {*classes}, {*pairs.sum(1)}) == ({2, 3, 4}, {0, 2}, {2})
    assert sorted(order) == [*range(20_000)] != order.tolist()
    assert not np.array_equal(model(sg.zeros(20_000))[0], normal[0])


def test_a_stream_that_is_seeded_inside_repeats(tmp_path):
    def f(x):
        rng = sg.Rng(1)
        return x + sg.randn(x.shape, rng=rng) * sg.rand(x.shape, rng=rng)

    x = sg.randn(3)
    exported(tmp_path, f, x).agrees(f, x)
    with pytest.raises(sg.ExportError, match="an Rng that is made inside the function"):
        exported(tmp_path, f, x, dynamic=BATCH)
    with pytest.raises(sg.ExportError, match="seed cannot be exported"):
        exported(tmp_path, lambda x: (sg.seed(1), x + sg.randn(3)), x)


@pytest.mark.parametrize(
    ("dynamic", "error", "message"),
    [
        ([{0: "n"}], sg.ShapeError, "one dict for each input, got 1 for 2"),
        ({0: "n"}, sg.DTypeError, "dynamic must be a list"),
        (
            [{2: "n"}, {}],
            sg.ShapeError,
            r"axis 2 is out of range for a, of shape \(2, 3\): use -2 to 1",
        ),
        ([{}, {-2: "n"}], sg.ShapeError, "axis -2 is out of range for b"),
        (
            [{0: "n"}, {0: "n"}],
            sg.ShapeError,
            "'n' has two sizes, 2 in axis 0 of a and 3 in axis 0",
        ),
        ([{1: "n", -1: "m"}, None], sg.ShapeError, "has two names, 'n' and 'm'"),
        ([{"n": 0}, {}], sg.DTypeError, "must map axes to names"),
        ([[0], {}], sg.DTypeError, "must map axes to names"),
        ([{0: ""}, {}], sg.DTypeError, "must map axes to names"),
    ],
)
def test_bad_dynamic_arguments(dynamic, error, message, tmp_path):
    with pytest.raises(error, match=f"export_onnx: .*{message}"):
        exported(tmp_path, lambda a, b: a + b, sg.randn((2, 3)), sg.randn(3), dynamic=dynamic)


def test_bad_inputs_and_outputs(tmp_path):
    x, path = sg.randn(3), tmp_path / "model.onnx"
    with pytest.raises(sg.DTypeError, match="expected a path and then a module or a function"):
        sg.export_onnx(nn.ReLU(), x, path)
    with pytest.raises(sg.DTypeError, match=r"x is a ndarray.*sg\.tensor"):
        sg.export_onnx(path, nn.ReLU(), np.ones(3))
    with pytest.raises(sg.ShapeError, match="'batch' is empty"):
        sg.export_onnx(path, nn.ReLU(), sg.ones(0), dynamic=BATCH)
    with pytest.raises(sg.ExportError, match="returns no tensor"):
        sg.export_onnx(path, lambda x: None, x)
    with pytest.raises(sg.ExportError, match="the output output_1 is a str"):
        sg.export_onnx(path, lambda x: (x, "done"), x)
    with pytest.raises(sg.ExportError, match=r"c64.*Return its real and imaginary parts"):
        sg.export_onnx(path, sg.fft.fft, x)
    with pytest.raises(sg.CompileError, match="export_onnx: inside a compiled function"):
        sg.compile(lambda x: sg.export_onnx(path, nn.ReLU(), x))(x)
    assert not list(tmp_path.iterdir())


def test_without_the_package(monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "onnx", None)
    with pytest.raises(ImportError, match=r'pip install "shapegrad\[onnx\]"') as caught:
        sg.export_onnx(tmp_path / "model.onnx", nn.ReLU(), sg.ones(2))
    assert isinstance(caught.value, sg.ExportError)


def test_any_device(device, tmp_path):
    layer, x = nn.Linear(3, 2, device=device), sg.randn((4, 3), device=device)
    exported(tmp_path, layer, x, dynamic=BATCH).agrees(layer, x)


def test_the_same_model_gives_the_same_bytes(tmp_path):
    net, x = mlp(), sg.randn((2, 4))
    first, second = (
        Path(exported(tmp_path, net, x, dynamic=BATCH).path).read_bytes() for _ in "12"
    )
    assert first == second


def test_an_unwritable_path(tmp_path):
    with pytest.raises(OSError, match=r"export_onnx: cannot write .*Check that its folder exists"):
        sg.export_onnx(tmp_path / "absent" / "model.onnx", nn.ReLU(), sg.ones(2))
    with pytest.raises(sg.CheckpointError, match="it is a folder"):
        sg.export_onnx(tmp_path, nn.ReLU(), sg.ones(2))


def test_external_data(monkeypatch, tmp_path):
    monkeypatch.setattr(writing, "MAX_FILE_BYTES", 100_000)
    monkeypatch.setattr(writing, "_CHUNK_BYTES", 100_000)
    net, ids = Tied(600), sg.tensor([[1, 599]])
    model = exported(tmp_path, net, ids)
    sizes = {x.name: x.stat().st_size for x in tmp_path.iterdir()}
    assert sizes.keys() == {"model.onnx", "model.onnx.data"}
    assert sizes["model.onnx"] < 3000
    model.agrees(net, ids)


@pytest.mark.parametrize("limit", [100, writing.MAX_FILE_BYTES])
def test_a_failed_write_leaves_the_old_files(limit, monkeypatch, tmp_path):
    def full_disk(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(writing, "MAX_FILE_BYTES", limit)
    exported(tmp_path, mlp(32), sg.ones(32))
    before = {x: x.read_bytes() for x in tmp_path.iterdir()}
    monkeypatch.setattr(Path, "write_bytes", full_disk)
    with pytest.raises(sg.CheckpointError, match="left as it was: No space left"):
        exported(tmp_path, mlp(32), sg.ones(32))
    assert {x: x.read_bytes() for x in tmp_path.iterdir()} == before


def tokens(*shape):
    return [sg.randint(0, 50, shape)]


EXAMPLES = {
    "08_gpt2": (lambda m: m.Gpt2(m.Config(50, 64, 16, 2, 2)), tokens),
    "16_llama_lora": (
        lambda m: m.Llama(m.Config(50, 16, 32, 2, 4, 2, 4, 1e-5, 1e4, True, 0)),
        tokens,
    ),
    "17_text_classifier": (
        lambda m: m.Classifier(m.Bert(m.Config(50, 64, 2, 16, 32, 2, 2, 1e-12, 0.1)), 3),
        lambda *shape: [*tokens(*shape), (sg.rand(shape) < 0.7).at[:, 0].set(True)],
    ),
    "09_resnet": (lambda m: m.ResNet18(10), lambda b, n: [sg.randn((b, 3, n, n + 7))]),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", EXAMPLES)
def test_the_models_of_the_examples(name, tmp_path):
    make, inputs = EXAMPLES[name]
    net, example = make(imported(name)).eval(), inputs(2, 8)
    axes = {0: "batch", 2: "height", 3: "width"} if "resnet" in name else {0: "batch", 1: "length"}
    model = exported(tmp_path, net, *example, dynamic=[axes] * len(example))
    for sizes in [(1, 1), (3, 33), (1, 64)]:
        model.agrees(net, *inputs(*sizes))


@pytest.mark.slow
def test_a_model_over_2_gb(tmp_path):
    """In a process of its own, whose peak memory is that of this model alone."""
    program = """
        import resource, sys
        import numpy as np, shapegrad as sg
        net = sg.nn.Sequential(*(sg.nn.Linear(4096, 4096) for _ in range(33)))
        x = sg.randn((2, 4096))
        np.savez("expected", x=x.numpy(), y=net(x).detach().numpy())
        before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        sg.export_onnx("model.onnx", net, x, dynamic=[{0: "batch"}])
        print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / before)
    """
    command = [sys.executable, "-c", textwrap.dedent(program)]
    growth = subprocess.run(
        command, cwd=tmp_path, capture_output=True, text=True, check=True
    ).stdout
    data = tmp_path / "model.onnx.data"
    try:
        assert float(growth) < 1.1
        assert data.stat().st_size > 2**31
        with np.load(tmp_path / "expected.npz") as expected:
            (y,) = Model(tmp_path / "model.onnx")(sg.tensor(expected["x"]))
            np.testing.assert_allclose(y, expected["y"], rtol=2e-5, atol=2e-5)
    finally:
        data.unlink()
