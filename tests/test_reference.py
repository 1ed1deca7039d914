"""The reference has each public name once, under a topic."""

import runpy
from pathlib import Path

import pytest
from test_docstrings import DOCUMENTED

REFERENCE = runpy.run_path(str(Path(__file__).parent.parent / "docs/reference/topics.py"))


def as_written(path):
    """`sg.nn.Linear` is `nn.Linear`, and `sg.nn.Module.eval` is `Module.eval`."""
    path = path.replace("sg.Tensor.at[]", "x.at[key]").replace("sg.compile()", "compiled")
    owner, _, name = path.rpartition(".")
    owner = owner.rpartition(".")[2] if owner in DOCUMENTED else owner.removeprefix("sg.")
    return f"{owner}.{name}"


def test_every_public_name_is_there_once():
    entries = [x for page in REFERENCE["pages"]().values() for x in page]
    names = [x.name for entry in entries for x in (entry, *entry.members)]
    assert sorted(names) == sorted(map(as_written, DOCUMENTED))
    assert len(set(names)) == len(names)


@pytest.mark.parametrize(
    ("module", "name", "topic"),
    [
        ("_ops.reduce", "new", "Reductions and scans"),
        ("_ops.softmax", "logsumexp", "Reductions and scans"),
        ("_ops.new", "new", "Other functions"),
        ("nn._new", "New", "Other layers"),
        ("nn._new", "new_loss", "Losses and distances"),
        ("nn._lp_pooling", "LPPool1d", "Pooling"),
        ("optim._new", "New", "Optimizers and schedules"),
    ],
)
def test_a_name_gets_its_topic_from_its_file(module, name, topic):
    assert REFERENCE["topic_of"](f"shapegrad.{module}", name) == topic
