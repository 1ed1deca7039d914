"""Published results, on real data and real weights: `make test-slow`. See docs/examples.md."""

import csv
import hashlib
import importlib
import os
import re
import subprocess
import sys
import urllib.request
from pathlib import Path

import numpy as np
import pytest
import tiny_models

import shapegrad as sg
from examples import FOLDER, figure, imported, run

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


@pytest.fixture
def shakespeare(tmp_path):
    path = (
        os.environ.get("TINY_SHAKESPEARE")
        or urllib.request.urlretrieve(SHAKESPEARE, tmp_path / "input.txt")[0]
    )
    assert hashlib.sha256(Path(path).read_bytes()).hexdigest() == SHAKESPEARE_SHA256
    return Path(path).resolve()


def test_the_gpt_on_shakespeare(shakespeare, tmp_path):
    loss, in_bf16 = (
        figure(
            run("07_gpt", shakespeare, *options, cwd=tmp_path),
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


TRANSFORMERS = """
import sys, numpy as np, torch, transformers
kind, name, path = sys.argv[1:]
model = getattr(transformers, kind).from_pretrained(name, dtype=torch.float32).eval()
with np.load(path) as inputs, torch.no_grad():
    output = model(**{key: torch.tensor(x) for key, x in inputs.items()})[0]
np.savez(path, output=output.numpy())
"""


def by_transformers(folder, kind, name, **inputs):
    """In a process of its own, which has its own `tokenizers`: see the Makefile."""
    np.savez(path := folder / "arrays.npz", **inputs)
    environment = os.environ | {"PYTHONPATH": str(FOLDER.parent / ".venv" / "transformers")}
    subprocess.run(
        [sys.executable, "-c", TRANSFORMERS, kind, name, path], env=environment, check=True
    )
    with np.load(path) as arrays:
        return arrays["output"]


@pytest.mark.parametrize("name", ["HuggingFaceTB/SmolLM2-135M", "a tiny model with its own head"])
def test_a_llama_matches_transformers(name, shakespeare, tmp_path):
    name = name if "/" in name else str(tiny_models.llama(tmp_path / "model", tied=False))
    example = imported("16_llama_lora")
    tokenizer = example.Tokenizer.from_file(str(example.fetched(name, "tokenizer.json"))).compile()
    ids = sg.tensor([tokenizer.encode(shakespeare.read_text()[:8000]).ids[:1024]])
    model = example.pretrained(name)
    expected = by_transformers(tmp_path, "AutoModelForCausalLM", name, input_ids=ids.numpy())[0]

    caches, step = model.new_caches(1, 1024), sg.compile(model.next_logits)
    model.next_logits(ids[:, :1000], caches)
    decoded = sg.concat([step(ids[:, at : at + 1], caches) for at in range(1000, 1024)])
    differences = [
        float(np.abs(ours.numpy() - theirs).max())
        for ours, theirs in ((model(ids)[0], expected), (decoded, expected[1000:]))
    ]
    print(f"largest difference of the logits, and of those from the cache: {differences}")
    assert max(differences) <= 1e-3
    assert step.cache_info()[:3] == (1, 23, 0)


def test_smollm2_learns_shakespeare_and_resumes(shakespeare, tmp_path):
    first = run("16_llama_lora", shakespeare, "--stop-at=20", "--tokens=1", cwd=tmp_path)
    second = run("16_llama_lora", shakespeare, "--prompt=ROMEO:", cwd=tmp_path)
    print(first, second, (tmp_path / "adapters.safetensors").stat().st_size, "bytes")
    assert figure(second, "after 20 steps") == figure(first, "after 20 steps")
    assert figure(second, "after 50 steps") < figure(first, "after 0 steps") - 0.15


def test_minilm_matches_transformers_and_tells_speakers_apart(shakespeare, tmp_path):
    example, name = imported("17_text_classifier"), "sentence-transformers/all-MiniLM-L6-v2"
    ids, mask = sg.randint(1000, 20000, (3, 40)), sg.arange(40)[None] < sg.tensor([[40], [7], [21]])
    inputs = {"input_ids": ids.numpy(), "attention_mask": mask.numpy()}
    expected = by_transformers(tmp_path, "AutoModel", name, **inputs)
    difference = np.abs(example.pretrained(name).eval()(ids, mask).numpy() - expected).max()

    speeches = re.findall(
        r"\n(MENENIUS|ROMEO|PETRUCHIO):\n(.+?)\n(?=\n)", shakespeare.read_text(), re.S
    )
    with (tmp_path / "speeches.csv").open("w", newline="") as file:
        csv.writer(file).writerows([("label", "text"), *speeches])
    output = run("17_text_classifier", "speeches.csv", "--workers=1", cwd=tmp_path)
    print(f"largest difference of the states: {difference}\n{output}")
    assert difference <= 1e-4
    assert figure(output, "held-out accuracy") >= 0.6  # by chance, a third
    assert figure(output, "from ONNX Runtime") <= 1e-4


def test_dqn_balances_the_pole(tmp_path):
    score = figure(run("10_dqn", cwd=tmp_path), "steps balanced")
    print(f"steps balanced: {score}")
    assert score >= 150
