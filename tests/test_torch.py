"""Comparisons with PyTorch: `make test-torch`."""

import importlib

import numpy as np
import pytest
from cases import CASES, LAYER_CASES
from harness import NAMES, evaluate, is_float, tensors, upstream, weighted

import shapegrad as sg
from shapegrad import nn, optim

pytestmark = pytest.mark.torch


@pytest.fixture(scope="module")
def torch():
    return importlib.import_module("torch")


@pytest.mark.filterwarnings("ignore:reduction. 'mean' divides the total loss")
@pytest.mark.parametrize("case", CASES, ids=repr)
def test_values_and_gradients(case, device, torch):
    inputs = [torch.tensor(x, requires_grad=x.dtype.kind == "f") for x in case.arrays()]

    def kept(shape, p):
        return torch.tensor(nn.dropout(sg.ones(tuple(shape)), p, rng=sg.Rng(0)).numpy() > 0)

    names = {"torch": torch, "F": torch.nn.functional, "kept": kept}
    out = eval(case.torch, names | dict(zip(NAMES, inputs, strict=False)))
    expected = [out.detach()]
    if out.is_floating_point():
        floats = [x for x in inputs if x.requires_grad]
        weights = torch.tensor(upstream(tuple(out.shape)))
        expected += torch.autograd.grad(out, floats, weights, materialize_grads=True)

    actual = evaluate(case, tensors(case.arrays(), device=device))
    for ours, theirs in zip(actual, expected, strict=True):
        np.testing.assert_allclose(ours, theirs.numpy(), rtol=1e-10, atol=1e-10, strict=True)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("SGD", {}),
        ("SGD", {"lr": 0.1, "weight_decay": 0.01}),
        ("SGD", {"lr": 0.05, "momentum": 0.9, "dampening": 0.3}),
        ("SGD", {"lr": 0.05, "momentum": 0.9, "nesterov": True, "weight_decay": 0.01}),
        ("Adam", {}),
        ("Adam", {"lr": 0.01, "betas": (0.8, 0.9), "eps": 1e-5, "weight_decay": 0.1}),
        ("Adam", {"lr": 0.01, "betas": (0.9, 0.5), "amsgrad": True}),
        ("Adagrad", {}),
        ("Adagrad", {"lr_decay": 0.1, "weight_decay": 0.1, "initial_accumulator_value": 0.5}),
        ("RMSprop", {}),
        ("RMSprop", {"lr": 1e-3, "alpha": 0.9, "eps": 1e-4, "weight_decay": 0.1, "momentum": 0.5}),
        ("RMSprop", {"lr": 1e-3, "centered": True}),
        ("RMSprop", {"lr": 1e-3, "centered": True, "momentum": 0.9}),
        ("AdamW", {"betas": (0.9, 0.5), "amsgrad": True}),
        ("AdamW", {}),
        ("AdamW", {"lr": 0.01, "betas": (0.8, 0.95), "eps": 1e-5, "weight_decay": 0.2}),
    ],
)
@pytest.mark.parametrize("is_grouped", [False, True], ids=["plain", "grouped and scheduled"])
def test_training_follows_pytorch_for_100_steps(name, options, is_grouped, device, torch):
    torch.manual_seed(0)
    twin = torch.nn.Sequential(
        torch.nn.Linear(5, 9), torch.nn.Tanh(), torch.nn.Linear(9, 3)
    ).double()
    where = {"dtype": sg.f64, "device": device}
    model = nn.Sequential(nn.Linear(5, 9, **where), nn.Tanh(), nn.Linear(9, 3, **where))
    model.load_state_dict({key: x.numpy() for key, x in twin.state_dict().items()})
    own = {"lr": 0.003, "weight_decay": 0.05} if is_grouped else {}
    groups = [{"params": twin[0].parameters(), **own}, {"params": twin[2].parameters()}]
    theirs = getattr(torch.optim, name)(groups, **options)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(theirs, 100)
    group = optim.Group(model[0], optim.cosine(0.003, 100), 0.05)
    ours = getattr(optim, name)([model, group] if is_grouped else model, **options)
    ours.lr = optim.cosine(ours.lr, 100) if is_grouped else ours.lr

    rng = np.random.default_rng(0)
    for _ in range(100):
        x, y = rng.standard_normal((8, 5)), rng.integers(0, 3, 8)
        theirs.zero_grad()
        torch.nn.functional.cross_entropy(twin(torch.tensor(x)), torch.tensor(y)).backward()
        theirs.step()
        if is_grouped:
            schedule.step()
        logits = model(sg.tensor(x, device=device).trace())
        ours.step(nn.cross_entropy(logits, sg.tensor(y, device=device)).backward(wrt=model))

    for key, value in model.state_dict().items():
        np.testing.assert_allclose(value.numpy(), twin.state_dict()[key], rtol=1e-9, atol=1e-11)


@pytest.mark.filterwarnings("ignore:Sparse invariant checks")
@pytest.mark.parametrize("length", [6, 500])
@pytest.mark.parametrize(
    ("name", "options"),
    [("SGD", {"lr": 0.1}), ("SparseAdam", {}), ("SparseAdam", {"betas": (0.5, 0.8), "eps": 0.01})],
)
def test_rows_follow_sparse_gradients(name, options, length, device, torch):
    twin = torch.nn.Embedding(length, 3, padding_idx=2, sparse=True).double()
    table = nn.Embedding(length, 3, padding_idx=2, dtype=sg.f64, device=device)
    table.load_state_dict({"weight": twin.weight.detach().numpy()})
    theirs = getattr(torch.optim, name)(twin.parameters(), **options)
    ours = getattr(optim, name)(table, **options)
    for pair in np.random.default_rng(0).integers(0, length, (50, 2, 2, 2)):
        theirs.zero_grad()
        (twin(torch.tensor(pair[0])) + twin(torch.tensor(pair[1])).cos()).sin().sum().backward()
        a, b = (table(sg.tensor(ids, device=device).trace()) for ids in pair)
        grads, expected = (a + b.cos()).sin().sum().backward(), twin.weight.grad.coalesce()
        indices, values = grads.rows(table.weight)
        assert indices.tolist() == expected.indices()[0].tolist()
        np.testing.assert_allclose(values.numpy(), expected.values(), rtol=1e-9, atol=1e-11)
        theirs.step()
        ours.step(grads)
    weights = table.weight.detach().numpy(), twin.weight.detach()
    np.testing.assert_allclose(*weights, rtol=1e-9, atol=1e-11)


@pytest.mark.filterwarnings("ignore:enable_nested_tensor", "ignore:Using padding='same'")
@pytest.mark.parametrize("training", [True, False], ids=["train", "eval"])
@pytest.mark.parametrize("case", LAYER_CASES, ids=repr)
def test_a_layer_loads_and_matches_its_twin(case, training, device, torch):
    torch.manual_seed(0)
    names = {"torch": torch, "nn": torch.nn}
    twin, layer = (
        eval(case.twin, names).double().train(training),
        case.made(sg.f64, device).train(training),
    )
    with torch.no_grad():
        for value in twin.state_dict().values():  # or a swap of two ones or zeros would pass
            value += torch.rand_like(value) / 4 if value.is_floating_point() else 2
    assert list(layer.state_dict()) == list(twin.state_dict())
    layer.load_state_dict({key: x.numpy() for key, x in twin.state_dict().items()})

    inputs = [torch.tensor(x, requires_grad=x.dtype.kind == "f") for x in case.arrays()]
    out = eval(case.torch, names | {"m": twin} | dict(zip(NAMES, inputs, strict=False)))
    sources = [*(x for x in inputs if x.requires_grad), *twin.parameters()]
    grads = torch.autograd.grad(
        out, sources, torch.tensor(upstream(tuple(out.shape))), materialize_grads=True
    )

    ours = [x.trace() for x in tensors(case.arrays(), device=device)]
    result = case.applied(layer, *ours)
    found = sg.gradient(weighted(result), [*filter(is_float, ours), *layer.parameters()])
    actual = [result.detach(), *found, *layer.state_dict().values()]
    for a, b in zip(actual, [out.detach(), *grads, *twin.state_dict().values()], strict=True):
        np.testing.assert_allclose(a.numpy(), b.numpy(), rtol=1e-9, atol=1e-10, strict=True)


@pytest.mark.parametrize(
    "source",
    [
        "nn.Linear(300, 200)",
        "nn.Conv2d(40, 200, 3, groups=2)",
        "nn.ConvTranspose2d(40, 200, 3)",
        "nn.Embedding(300, 200)",
        "nn.BatchNorm2d(3)",
        "nn.PReLU(3)",
        "nn.GRU(100, 200, batch_first=True)",
        "nn.TransformerEncoderLayer(200, 2, 300, batch_first=True)",
        "nn.Transformer(200, 2, 1, 1, 300, batch_first=True)",
    ],
)
def test_a_layer_starts_as_its_twin_does(source, torch):
    torch.manual_seed(0)
    ours, theirs = eval(source).state_dict(), eval(source, {"nn": torch.nn}).state_dict()
    for name, value in ours.items():
        quantiles = [
            np.quantile(x.numpy().astype(float), [0.05, 0.95]) for x in (value, theirs[name])
        ]
        np.testing.assert_allclose(
            *quantiles, rtol=0.03 if value.size > 5000 else 0.25, err_msg=name
        )


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32", "float64"])
def test_files_pass_to_and_from_pytorch(dtype, torch, tmp_path):
    files, path = importlib.import_module("safetensors.torch"), tmp_path / "model.safetensors"

    def made(nn):
        model = nn.Sequential(nn.Embedding(5, 3), nn.BatchNorm1d(3), nn.Linear(3, 5))
        model[2].weight = model[0].weight
        return model

    twin, model, back = made(torch.nn).to(getattr(torch, dtype)), made(nn), made(torch.nn)
    files.save_model(twin, path)
    sg.load(path, model)
    assert model[2].weight.tolist() == twin[2].weight.float().tolist()
    sg.save(path, model)
    files.load_model(back, path)
    assert back[2].weight.tolist() == model[0].weight.tolist()
    torch.save(twin.state_dict(), path)
    with pytest.raises(sg.CheckpointError, match="it is a pickle"):
        sg.load(path, model)


def test_a_loader_seeds_pytorchs_generator_for_each_batch(torch):
    class Augmented:
        def __len__(self):
            return 4

        def __getitem__(self, index):
            return torch.randint(1 << 40, ()).item()

    def draws(workers):
        sg.seed(0)
        loader = sg.data.Loader(Augmented(), 1, workers=workers)
        return [x.item() for _ in range(2) for x in loader]

    before = torch.get_rng_state()
    assert len(set(draws(2))) == 8
    assert draws(2) == draws(0)
    assert torch.equal(torch.get_rng_state(), before)
