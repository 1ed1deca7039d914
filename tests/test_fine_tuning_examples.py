"""The examples that fine-tune published models, on tiny ones. See also test_published.py."""

import json
import sys
import unicodedata

import numpy as np
import pytest
import tiny_models

import shapegrad as sg
from examples import figure, imported


@pytest.fixture
def run(monkeypatch, capsys, tmp_path):
    """An example's `main`, in this process."""
    monkeypatch.chdir(tmp_path)

    def main(name, *arguments):
        monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
        imported(name).main()
        return capsys.readouterr().out

    return main


def test_adapters_learn_are_saved_alone_and_resume_bit_for_bit(run, tmp_path):
    model = tiny_models.llama(tmp_path / "model")
    (tmp_path / "text").write_text("the quick brown fox jumps over the lazy dog\n" * 20)
    usual = "text", "--model", model, "--length=12", "--steps=80", "--lr=0.02", "--prompt=the quick"

    def train(*options):
        return run("16_llama_lora", *usual, "--batch=8", "--tokens=7", *options)

    unbroken = train("--adapters=unbroken")
    assert figure(unbroken, "after 80 steps") < figure(unbroken, "after 0 steps") / 4
    assert unbroken.endswith("the quick brown fox jumps over the lazy dog\n")
    train("--stop-at=13")
    assert "after 13 steps" in train()
    assert (tmp_path / "adapters.safetensors").read_bytes() == (tmp_path / "unbroken").read_bytes()
    assert all(".lora_" in name for name in sg.load_tensors("unbroken"))
    with pytest.raises(SystemExit, match="use a longer text"):
        train("--length=100")


@pytest.mark.parametrize("tied", [True, False])
def test_decoding_with_the_cache_follows_the_whole_pass(tmp_path, tied):
    model = imported("16_llama_lora").pretrained(str(tiny_models.llama(tmp_path, tied)))
    ids = model.generate([3, 1, 4], 20)
    assert len(set(ids)) > 3
    assert model(sg.tensor([ids]))[0, 2:-1].argmax(1).tolist() == ids[3:]


def test_the_classifier_learns_and_is_exported_for_any_size(run, tmp_path):
    import onnxruntime

    (tmp_path / "reviews.csv").write_text(tiny_models.reviews(200))
    usual = "reviews.csv", "--model", tiny_models.bert(tmp_path / "model"), "--lr=0.01"
    output = run("17_text_classifier", *usual, "--epochs=8")
    assert figure(output, "held-out accuracy") >= 0.95
    assert figure(output, "from ONNX Runtime") < 1e-4
    session = onnxruntime.InferenceSession("classifier.onnx")
    assert [x.shape for x in session.get_inputs()] == [["batch", "length"]] * 2
    ids = np.array([[tiny_models.WORDS.index(x) + 1] for x in ("good", "bad", "great")])
    (logits,) = session.run(None, {"ids": ids, "mask": ids > 0})
    names = json.loads((tmp_path / "classifier.labels.json").read_text())
    assert [names[x] for x in logits.argmax(1)] == ["liked", "disliked", "liked"]


CLEAN = 'text,label\n"Très bon, merci",yes\nmauvais,no\n"il dit ""oui""",yes\nnon,no\nbien,yes\n'
TABLE = [
    ("Très bon, merci", "yes"),
    ("mauvais", "no"),
    ('il dit "oui"', "yes"),
    ("non", "no"),
    ("bien", "yes"),
]


@pytest.fixture
def read(tmp_path):
    def table(text, saved_as="utf-8", encoding="utf-8-sig"):
        (path := tmp_path / "table.csv").write_bytes(text.encode(saved_as))
        return imported("17_text_classifier").read(path, encoding, ["text", "label"])

    return table


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace(",yes", ";yes").replace(",no", ";no").replace(",label", ";label"),
        CLEAN.replace(",yes", "\tyes").replace(",no", "\tno").replace(",label", "\tlabel"),
        'Reviews of 5" disks\n\n' + CLEAN.replace("\n", ",,\n") + ",,\n\n",
        CLEAN.replace("text,label", " Text , LABEL").replace(",no", ", no "),
        CLEAN.replace("non,no", "text,label\nnon,no").replace("bon, ", "bon,\n"),
        unicodedata.normalize("NFD", CLEAN),
    ],
)
def test_a_table_as_people_save_it_reads_as_the_clean_one(read, text):
    assert read(text) == TABLE


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN.partition("\n")[2], "no header with the columns text and label"),
        (CLEAN.replace("mauvais", "mauvais, hélas"), "line 3 has a cell under no name"),
        (CLEAN.replace("mauvais,no", "mauvais,"), "line 3 lacks its text or its label"),
        (CLEAN.replace("non,no", "non,No"), "line 5 has the label 'No' for 'no'"),
        (CLEAN + "Total,5\n", "only line 7 has the label '5'"),
        (CLEAN.replace("bien", '"bien'), "line 6: unexpected end of data. Check the quotes"),
        (CLEAN.replace("label", "label,label"), "two columns have one name"),
        ("text,label\n", "at least five rows"),
    ],
)
def test_a_table_that_is_in_doubt_is_refused(read, text, message):
    with pytest.raises(SystemExit, match=message):
        read(text)


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_another_encoding_must_be_named(read, encoding):
    assert read(CLEAN, encoding, encoding) == TABLE
    with pytest.raises(SystemExit, match="--encoding"):
        read(CLEAN, encoding)
