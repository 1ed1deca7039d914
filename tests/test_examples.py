"""Every example runs, briefly, on data made here. The demo's two are in test_docs.py."""

import gzip
import json
import re
import sys
import unicodedata

import numpy as np
import pytest

import shapegrad as sg
from examples import FOLDER, figure, idx, imported, run

TEXT = "Où est le café, señor?\nÀ côté de l'hôtel.\n" * 30


@pytest.mark.parametrize(
    "name",
    [
        "03_physics",
        "04_custom_op",
        "05_attention",
        "11_maml",
        "12_dp_sgd",
        "13_matrix_factorisation",
        "14_gaussian_process",
        "15_graph_attention",
    ],
)
def test_one_that_checks_its_own_result(name):
    assert run(name)


def test_none_gives_up_on_types():
    for path in FOLDER.glob("[0-9]*.py"):
        code = path.read_text().replace("bound=tuple[Any, ...]", "").replace("import Any", "")
        assert not re.search(r"\b(Any|AnyTensor|cast)\b|type: ignore", code), path


def test_the_cnn_learns_from_a_folder(tmp_path):
    labels = np.arange(320) % 10
    images = 255 * (np.arange(28)[:, None] // 3 == labels[:, None, None]).repeat(28, axis=2)
    for kind, array in (("images-idx3", images), ("labels-idx1", labels)):
        (tmp_path / f"train-{kind}-ubyte.gz").write_bytes(gzip.compress(idx(array)))
    assert "has no t10k" in run("06_cnn", tmp_path, status=1)
    (tmp_path / "t10k-images.idx3-ubyte").write_bytes(idx(images[:50]))
    (tmp_path / "t10k-labels.idx1-ubyte").write_bytes(idx(labels[:50]))
    assert figure(run("06_cnn", tmp_path, "--epochs=5", cwd=tmp_path), "test accuracy") == 1
    assert (tmp_path / "fashion.png").stat().st_size > 1000


def test_the_gpt_resumes_bit_for_bit(tmp_path):
    (tmp_path / "text").write_text(TEXT, encoding="utf-8")

    def train(*options, status=0):
        return run(
            "07_gpt", "text", "--steps=12", "--dropout=0.1", *options, cwd=tmp_path, status=status
        )

    unbroken = train("--checkpoint=unbroken")
    assert figure(train("--stop-at=5"), "after 5 steps") > figure(unbroken, "after 12 steps")
    assert train() == unbroken
    (tmp_path / "text").write_text(TEXT.upper(), encoding="utf-8")
    assert "is of another text" in train(status=1)


def test_the_gpt_reads_utf_8_unless_it_is_given_an_encoding(tmp_path, monkeypatch):
    example, path = imported("07_gpt"), tmp_path / "text"
    monkeypatch.setattr(example, "Gpt", lambda alphabet, dropout: sys.exit(alphabet))

    def outcome(data, *options):
        """The alphabet that the model would be made with, or else the message."""
        path.write_bytes(data)
        monkeypatch.setattr(sys, "argv", ["07_gpt.py", str(path), *options])
        with pytest.raises(SystemExit) as raised:
            example.main()
        return raised.value.code

    alphabet = "".join(sorted(set(TEXT)))
    for encoding in ("utf-8", "utf-8-sig"):
        for saved in (TEXT, TEXT.replace("\n", "\r\n"), unicodedata.normalize("NFD", TEXT)):
            assert outcome(saved.encode(encoding)) == alphabet
    for encoding in ("cp1252", "utf-16"):
        assert outcome(TEXT.encode(encoding), "--encoding", encoding) == alphabet
        assert re.search("can't decode .* --encoding", outcome(TEXT.encode(encoding)))
    assert "unknown encoding: klingon" in outcome(b"", "--encoding=klingon")
    assert "is too short" in outcome(b"")


def test_gpt2_generates_from_a_folder(tmp_path):
    """Its blocks are zero and its embedding one-hot, so it repeats the last token."""
    sizes = {"vocab_size": 4, "n_positions": 3, "n_embd": 4, "n_head": 2, "n_layer": 1}
    products = {
        "attn.c_attn": (4, 12),
        "attn.c_proj": (4, 4),
        "mlp.c_fc": (4, 16),
        "mlp.c_proj": (16, 4),
    }
    weights = {"wte.weight": sg.eye(4), "wpe.weight": sg.zeros((3, 4)), "h.0.attn.bias": sg.tri(3)}
    for name, shape in products.items():
        weights |= {f"h.0.{name}.weight": sg.zeros(shape), f"h.0.{name}.bias": sg.zeros(shape[1:])}
    for name in ("h.0.ln_1", "h.0.ln_2", "ln_f"):
        weights |= {f"{name}.weight": sg.ones((4,)), f"{name}.bias": sg.zeros((4,))}
    words = {"type": "WordLevel", "vocab": {x: i for i, x in enumerate("abcd")}, "unk_token": "a"}
    sg.save_tensors(tmp_path / "model.safetensors", weights)
    (tmp_path / "config.json").write_text(json.dumps(sizes))
    (tmp_path / "tokenizer.json").write_text(
        json.dumps({"model": words, "pre_tokenizer": {"type": "Whitespace"}})
    )
    assert run("08_gpt2", "b c", "--model", tmp_path, "--tokens=3") == "b c c c c\n"


def test_resnet_saves_memory_with_a_frozen_trunk(tmp_path):
    sg.save(tmp_path / "weights", imported("09_resnet").ResNet18(1000))
    output = run("09_resnet", "--weights", tmp_path / "weights", "--epochs=1", "--images=40")
    whole, frozen = np.reshape(
        [int(x.replace(",", "")) for x in re.findall(r"([\d,]+) bytes", output)], (2, 2)
    )
    assert all(frozen * 100 < whole)


def test_dqn_runs(tmp_path):
    assert figure(run("10_dqn", "--steps=600", cwd=tmp_path), "steps balanced") > 0
    assert (tmp_path / "dqn.png").stat().st_size > 1000
