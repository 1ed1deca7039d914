"""Whole generic models: every shape is known, and every wrong size or axis is caught."""

import re
import runpy
from pathlib import Path

import pytest

ATTENTION = Path(__file__).parents[2] / "examples" / "05_attention.py"
MODELS = [ATTENTION, *sorted((Path(__file__).parent / "models").glob("*.py"))]
SOURCES = {f"model_{path.stem}": path.read_text() for path in MODELS}


@pytest.mark.parametrize("path", MODELS, ids=lambda path: path.stem)
def test_it_runs(path):
    runpy.run_path(str(path), run_name="__main__")


def test_they_pass_strict_mypy_with_no_way_round_it(checkers):
    assert checkers.with_plugin(SOURCES) == {}
    assert not re.search(r"\b(Any|Dyn|cast|realize|ignore)\b", ATTENTION.read_text())


@pytest.mark.parametrize(
    "checker", ["without_plugin", pytest.param("pyright", marks=pytest.mark.slow)]
)
def test_those_without_algebra_pass_without_the_plugin(checker, checkers):
    loose = {name: re.sub(r"assert_type(.*# exact)", r"print\1", x) for name, x in SOURCES.items()}
    # That one equates `Mul[2, Mul[2, H]]` with `Mul[4, H]`, which only the plugin can work out.
    assert set(getattr(checkers, checker)(loose)) == {"model_segmentation"}


def mutants():
    """The attention, with each size in turn changed to each other one, and likewise each axis."""
    source = ATTENTION.read_text()
    start, end = source.index("self.heads = heads"), source.index("def main")
    choices = {
        r"\b(b|t|h|size)\b(?=[,)])(?!.* = )": "b t h c size",
        r"(?<=size = )c|(?<=// )h": "b t c h",
        r"(?<=\()width|width(?=\))": "width heads",
        r"(?<=tri\(x.shape\[)\d": "0 1 2",
        r"\b\d(?= \* width)|(?<=split\()\d": "2 3 4",
        r"(?<=split\(3, axis=)\d|(?<=flatten\()\d": "0 1 2 3",
        r"(?<=transpose\()\d|(?<=transpose\(\d, )\d": "0 1 2 3 4",
        r"(?<=softmax\(axis=)-1": "-5 4",
        r"(?<=[\[ ])[BHTC](?=[,\]])": "B H T C",
    }
    for pattern, words in choices.items():
        places = list(re.compile(pattern).finditer(source, start, end))
        assert places, pattern
        for place in places:
            for word in set(words.split()) - {place[0]}:
                yield source[: place.start()] + word + source[place.end() : end]


@pytest.mark.parametrize("step", [4, pytest.param(1, marks=pytest.mark.slow)], ids=["quick", "all"])
def test_each_wrong_size_or_axis_in_the_attention_is_caught(step, checkers):
    programs = {f"mutant{index}": source for index, source in enumerate(sorted(mutants())[::step])}
    errors, right = checkers.with_plugin(programs), set(ATTENTION.read_text().splitlines())
    changes = {name: set(source.splitlines()) - right for name, source in programs.items()}
    assert len(programs) > 100 / step
    assert [changes[name] for name in programs if not errors[name]] == []
    others = [text for found in errors.values() for _, text in found if "[shape]" not in text]
    assert all("values to unpack" in text for text in others)
