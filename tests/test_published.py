"""Published results, on real data and real weights: `make test-slow`. See docs/examples.md."""

import hashlib
import importlib
import os
import urllib.request
from pathlib import Path

import numpy as np
import pytest

import shapegrad as sg
from examples import figure, imported, run

pytestmark = pytest.mark.slow

SHAKESPEARE = (
    "https://raw.githubusercontent.com/karpathy/char-rnn/master/data/tinyshakespeare/input.txt"
)
SHAKESPEARE_SHA256 = "86c4e6aa9db7c042ec79f339dcb96d42b0075e16b8fc2e86bf0ca57e2dc565ed"


@pytest.fixture(scope="module")
def torch():
    return importlib.import_module("torch")


def published(repository):
    path = importlib.import_module("huggingface_hub").hf_hub_download(
        repository, "model.safetensors"
    )
    return path, importlib.import_module("safetensors.torch").load_file(path)


def test_the_cnn_on_fashion_mnist(tmp_path):
    folder = os.environ.get("FASHION_MNIST", "/usr/share/datasets/fashion-mnist")
    accuracy = figure(run("06_cnn", folder, cwd=tmp_path), "test accuracy")
    print(f"test accuracy: {accuracy}")
    assert accuracy >= 0.90


def test_the_gpt_on_shakespeare(tmp_path):
    path = (
        os.environ.get("TINY_SHAKESPEARE")
        or urllib.request.urlretrieve(SHAKESPEARE, tmp_path / "input.txt")[0]
    )
    assert hashlib.sha256(Path(path).read_bytes()).hexdigest() == SHAKESPEARE_SHA256
    loss, in_bf16 = (
        figure(
            run("07_gpt", Path(path).resolve(), *options, cwd=tmp_path),
            "validation loss after 2000 steps",
        )
        for options in ([], ["--bf16", "--checkpoint", "bf16.safetensors"])
    )
    print(f"validation loss: {loss}, and in bf16: {in_bf16}")
    assert loss <= 1.92
    assert abs(in_bf16 - loss) <= 0.02


def test_gpt2_matches_pytorch(torch):
    F, (_, w) = torch.nn.functional, published("openai-community/gpt2")

    def twin(ids):
        def norm(x, name):
            return F.layer_norm(x, (768,), w[f"{name}.weight"], w[f"{name}.bias"])

        def product(x, name):
            return x @ w[f"{name}.weight"] + w[f"{name}.bias"]

        x = w["wte.weight"][ids] + w["wpe.weight"][: len(ids)]
        for h in (f"h.{layer}" for layer in range(12)):
            q, k, v = (
                product(norm(x, f"{h}.ln_1"), f"{h}.attn.c_attn")
                .view(-1, 3, 12, 64)
                .permute(1, 2, 0, 3)
            )
            mixed = F.scaled_dot_product_attention(q, k, v, is_causal=True)
            x = x + product(mixed.transpose(0, 1).flatten(1), f"{h}.attn.c_proj")
            hidden = F.gelu(product(norm(x, f"{h}.ln_2"), f"{h}.mlp.c_fc"), approximate="tanh")
            x = x + product(hidden, f"{h}.mlp.c_proj")
        return norm(x, "ln_f") @ w["wte.weight"].T

    example, name = imported("08_gpt2"), "openai-community/gpt2"
    tokenizer = example.Tokenizer.from_file(str(example.fetched(name, "tokenizer.json"))).compile()
    prompt = "Alan Turing theorized that computers would"
    ids = tokenizer.encode(prompt).ids
    for _ in range(20):
        ids.append(int(twin(ids)[-1].argmax()))
    assert run("08_gpt2", prompt) == tokenizer.decode(ids) + "\n"
    difference = np.abs(
        example.pretrained(name)(sg.tensor([ids]))[0].numpy() - twin(ids).numpy()
    ).max()
    print(f"largest difference of the logits: {difference}; {tokenizer.decode(ids)!r}")
    assert difference <= 1e-3


def test_resnet18_matches_pytorch_and_fine_tunes(torch):
    F, (path, w) = torch.nn.functional, published("timm/resnet18.a1_in1k")

    def normed(x, conv, norm, stride):
        weight = w[f"{conv}.weight"]
        parts = (w[f"{norm}.{part}"] for part in ("running_mean", "running_var", "weight", "bias"))
        return F.batch_norm(F.conv2d(x, weight, None, stride, weight.shape[-1] // 2), *parts)

    images = sg.randn((2, 3, 224, 224))
    x = F.max_pool2d(normed(torch.from_dlpack(images), "conv1", "bn1", 2).relu(), 3, 2, 1)
    for b in (f"layer{stage}.{block}" for stage in range(1, 5) for block in range(2)):
        stride = 2 if f"{b}.downsample.0.weight" in w else 1
        h = normed(normed(x, f"{b}.conv1", f"{b}.bn1", stride).relu(), f"{b}.conv2", f"{b}.bn2", 1)
        x = (
            h + (normed(x, f"{b}.downsample.0", f"{b}.downsample.1", 2) if stride == 2 else x)
        ).relu()
    expected = F.linear(x.mean((2, 3)), w["fc.weight"], w["fc.bias"]).numpy()

    model = imported("09_resnet").ResNet18(1000).eval()
    sg.load(path, model)
    difference, output = np.abs(model(images).numpy() - expected).max(), run("09_resnet")
    print(f"largest difference of the logits: {difference}\n{output}")
    assert difference <= 1e-4
    assert figure(output, "accuracy") >= 0.85


def test_dqn_balances_the_pole(tmp_path):
    score = figure(run("10_dqn", cwd=tmp_path), "steps balanced")
    print(f"steps balanced: {score}")
    assert score >= 150
