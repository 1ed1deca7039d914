"""A frozen weight that is held in 16 bits behaves as its widened copy does, in half the memory."""

import copy
import functools
import pickle
import tracemalloc

import numpy as np
import pytest
from cases import CASES, LAYER_CASES
from harness import evaluate, tensors

import shapegrad as sg
from shapegrad import nn, optim
from shapegrad._backends.backend import ARRAY_DTYPES
from shapegrad._core.storage import Narrow

STORED = [sg.bf16, sg.f16]


def is_narrow(x):
    return type(x._array) is Narrow and x._array.current().itemsize == 2


def narrowed(x, stored=sg.bf16):
    """A frozen parameter with the values of `x` rounded, as `load` leaves it, and its wide twin."""
    rounded = x.detach().astype(stored)
    wide, narrow = (nn.Parameter(rounded.astype(x.dtype), requires_grad=False) for _ in range(2))
    narrow._array = Narrow(np.array(rounded.numpy()), ARRAY_DTYPES[x.dtype], x._spec.backend)
    return narrow, wide


def same(a, b):
    np.testing.assert_array_equal(a.detach().numpy(), b.detach().numpy(), strict=True)


@pytest.fixture
def loaded(tmp_path):
    """Makes a model twice from one 16-bit file: held narrow, and held wide."""

    def load(make, stored=sg.bf16):
        path = tmp_path / "model.safetensors"
        sg.save_tensors(path, {k: x.astype(stored) for k, x in make().state_dict().items()})
        with nn.skip_init():
            narrow, wide = make(), make()
        sg.load(path, narrow, frozen=True)
        sg.load(path, wide)
        return narrow, wide.freeze()

    return load


@pytest.mark.parametrize("case", CASES, ids=repr)
def test_every_operation_takes_one(case):
    inputs = tensors(case.arrays(), sg.f32)
    pairs = [narrowed(x) if x.dtype is sg.f32 else (x, x) for x in inputs]
    narrow, wide = ([pair[side] for pair in pairs] for side in (0, 1))
    np.testing.assert_allclose(case(*narrow).numpy(), case(*wide).numpy(), 1e-5, 1e-6, strict=True)


@pytest.mark.parametrize("case", LAYER_CASES, ids=repr)
def test_every_layer_passes_gradients_through_them(case):
    layers = [case.made().eval().freeze()]
    layers.append(copy.deepcopy(layers[0]))
    for first, second in zip(*(layer.parameters() for layer in layers), strict=True):
        narrow, wide = narrowed(first)
        first._array = narrow._array
        second.assign(wide)
    inputs = tensors(case.arrays(), sg.f32)
    found = [
        evaluate(lambda one, *x, layer=layer: case.applied(layer, *x) * one, [sg.ones(()), *inputs])
        for layer in layers
    ]
    for actual, expected in zip(*found, strict=True):
        np.testing.assert_array_equal(actual, expected, strict=True)


@pytest.mark.parametrize("stored", STORED, ids=str)
def test_every_value_is_widened_exactly(stored, isa):
    values = np.arange(1 << 16, dtype=np.uint16).view(ARRAY_DTYPES[stored])
    with np.errstate(invalid="ignore"):
        expected = values.astype(np.float32)
    actual = sg.tensor(values)[3:].astype(sg.f32).numpy()
    np.testing.assert_array_equal(actual, expected[3:])
    assert (np.signbit(actual) == np.signbit(expected[3:])).all()


# Each way to cut a product: a few rows, a few columns, a short batch, and blocks.
SIZES = [(1, 70, 333), (4, 2100, 19), (50, 37, 3), (9, 300, 261), (130, 531, 275), (7, 1, 1)]


@pytest.mark.parametrize("stored", STORED, ids=str)
@pytest.mark.parametrize("precision", [sg.f32, sg.bf16], ids=str)
@pytest.mark.usefixtures("isa", "bf16_products")
def test_products_give_the_same_bits_without_widening(stored, precision, monkeypatch):
    monkeypatch.delattr(Narrow, "widened")
    for rows, inner, columns in SIZES:
        weights, x, bias = (
            narrowed(sg.randn((columns, inner)), stored),
            sg.randn((rows, inner)),
            sg.randn(columns),
        )
        for f in (
            lambda x, w, bias=bias: nn.linear(x, w, bias),
            lambda x, w: x @ w.T,
            lambda x, w: x[:, ::2] @ w[::2, ::2].T,
        ):
            with sg.matmul_precision(precision):
                found = [evaluate(functools.partial(f, w=w), [x]) for w in weights]
            for actual, expected in zip(*found, strict=True):
                np.testing.assert_array_equal(actual, expected)


def mlp(**where):
    layers = nn.Embedding(9, 6, **where), nn.Linear(6, 20, **where), nn.GELU()
    return nn.Sequential(*layers, nn.Linear(20, 3, **where))


@pytest.mark.parametrize("dtype", [sg.f32, sg.f64], ids=str)
def test_the_type_and_the_arithmetic_are_the_models(loaded, dtype, device):
    narrow, wide = loaded(lambda: mlp(dtype=dtype, device=device))
    ids = sg.tensor([[1, 8, 1]], device=device)
    assert {(x.dtype, x.requires_grad) for x in narrow.parameters()} == {(dtype, False)}
    for f in (lambda m: m(ids), lambda m: sg.compile(m)(ids), lambda m: sg.vmap(m)(ids)):
        same(f(narrow), f(wide))
    weights = [x for x in narrow.parameters() if x.ndim == 2]
    assert all(map(is_narrow, weights)) != isinstance(device, sg.Cuda)
    sizes = [int(nn.summary(x, ids).split()[-2].replace(",", "")) for x in (narrow, wide)]
    assert (sizes[0] < 0.6 * sizes[1]) != isinstance(device, sg.Cuda)


def test_a_step_widens_no_weight(loaded):
    narrow, _ = loaded(lambda: nn.Sequential(nn.Embedding(2000, 512), nn.Linear(512, 2000)))
    nn.add_lora(narrow, "1", 2)

    def step(ids):
        x = narrow[0](ids).trace()
        return sg.gradient((narrow[1](x) + x @ narrow[0].weight.T).sum(), [x])

    for f in (step, sg.compile(step)):
        tracemalloc.start()
        f(sg.tensor([1, 2, 3]))
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert peak < 2000 * 512 * 2


def test_every_way_out_gives_the_wide_values(tmp_path):
    narrow, wide = narrowed(sg.randn((3, 2)))
    holder = nn.Linear(2, 3, bias=False)
    holder.weight = narrow
    sg.save(tmp_path / "saved", holder)
    for x in (
        narrow.detach(),
        narrow.T.T,
        copy.deepcopy(narrow),
        pickle.loads(pickle.dumps(narrow[:])),
        sg.tensor(narrow),
        sg.tensor(narrow.tolist()),
        holder.state_dict()["weight"],
        sg.load_tensors(tmp_path / "saved")["weight"],
        sg.compile(lambda: narrow[:])(),
        sg.compile(lambda x: x * 1)(narrow[:]),
        sg.vmap(lambda row: row * 1)(narrow),
        sg.jvp(lambda x: x * narrow, (sg.ones((3, 2)),), (sg.ones((3, 2)),))[1],
    ):
        same(x, wide)
    assert (repr(narrow), narrow[0, 1].item()) == (repr(wide), wide[0, 1].item())
    assert all(map(is_narrow, (narrow, copy.deepcopy(narrow), pickle.loads(pickle.dumps(narrow)))))
    np.testing.assert_array_equal(np.from_dlpack(narrow), wide.numpy(), strict=True)


def test_unfreezing_widens_and_then_trains_as_usual(loaded):
    models, ids = loaded(mlp), sg.tensor([1, 8])
    forwards = [sg.compile(model) for model in models]
    same(*(f(ids) for f in forwards))
    for model in models:
        opt = optim.AdamW(model.unfreeze(), 0.1)
        opt.step(model(ids.trace()).square().sum().backward())
        model.freeze()
    assert not any(map(is_narrow, models[0].parameters()))
    same(*(f(ids) for f in forwards))
    same(forwards[0](ids), models[1](ids))


def test_views_follow_a_later_write():
    narrow, _ = narrowed(sg.randn((3, 4)))
    views = [narrow.T, narrow[1:, ::-2].T[0], narrow.reshape(-1), narrow.split(2, 1)[1], narrow[:]]
    replayed = sg.compile(lambda: views[1] * 1)
    replayed()
    views += [narrow.flip(), narrow.diagonal()]
    new = sg.arange(12.0).reshape((3, 4)) + 1 / 3
    narrow.assign(new)
    wanted = [
        new.T,
        new[1:, ::-2].T[0],
        new.reshape(-1),
        new[:, 2:],
        new,
        new.flip(),
        new.diagonal(),
    ]
    for view, expected in zip([*views, replayed()], [*wanted, wanted[1]], strict=True):
        same(view, expected)


def test_a_compiled_function_may_write_one():
    narrow, wide = narrowed(sg.randn((3, 4)))
    steps = [sg.compile(lambda w=w: (w.sum(), w.assign(w / 3))[0]) for w in (narrow, wide)]
    for _ in range(4):
        same(*(step() for step in steps))
    same(narrow, wide)


def test_a_model_with_values_gives_up_its_memory_unless_something_reads_that(tmp_path):
    path, model, ids = tmp_path / "model.safetensors", mlp(), sg.tensor([1, 8])
    state = {name: x.astype(sg.bf16) for name, x in mlp().state_dict().items()}
    sg.save_tensors(path, state)
    view = model[1].weight.T
    sg.load(path, model, frozen=True)
    assert [is_narrow(model[at].weight) for at in (0, 1, 3)] == [True, False, True]
    same(view, state["1.weight"].astype(sg.f32).T)

    compiled = sg.compile(model)
    for stored, frozen in ((sg.bf16, True), (sg.f16, True), (sg.f32, True), (sg.bf16, False)):
        compiled(ids)
        sg.save_tensors(path, {name: x.astype(stored) for name, x in mlp().state_dict().items()})
        sg.load(path, model, frozen=frozen)
        sg.load(path, twin := mlp())
        same(compiled(ids), twin(ids))
