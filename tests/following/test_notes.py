"""The notes of an error lead to its causes, and to nothing else."""

import pytest
from following import reports

FLAGS = """\
import argparse
parser = argparse.ArgumentParser()
parser.add_argument("--batch", type=int, default=8)
parser.add_argument("--dim", type=int, default=12)
parser.add_argument("--hidden", type=int, default=20)
a = parser.parse_args()
h = nn.Linear(a.dim, a.hidden)(zeros((a.batch, a.dim))).relu()
"""


def finding(source):
    (found,) = (x for report in reports(source) for x in report.findings)
    return found.message, [(note.site.line - 1, note.text) for note in found.notes]


@pytest.mark.parametrize(
    ("mistake", "flags"),
    [
        ("nn.Linear(a.hidden, 5)(h) + zeros(7)", []),
        ("h + zeros(7)", ["--hidden"]),
        ("nn.Linear(2 * a.dim, 5)(h)", ["--dim", "--hidden"]),
        ("h.flatten() + zeros(7)", ["--batch", "--hidden"]),
        ("h + zeros((), sg.i64)", []),
    ],
)
def test_only_the_defaults_behind_the_clashing_sizes_are_noted(mistake, flags):
    _, notes = finding(FLAGS + mistake)
    assert sorted(text.split()[0] for _, text in notes if "by default" in text) == flags


def test_a_tensor_is_traced_to_its_call_or_else_to_its_layer():
    start = "layer = nn.Linear(3, 4)\nh = layer(zeros((2, 3)))\n"
    assert (2, "the (2, 4) f32 tensor comes from here") in finding(f"{start}h.relu() @ h")[1]
    _, notes = finding(f"{start}layer(zeros((3,))) + zeros((5,))")
    assert (1, "the (4,) f32 tensor comes from this Linear") in notes


def test_a_lost_gradient_names_the_parameter_and_the_line():
    message, notes = finding(
        "layer = nn.Linear(3, 3)\nh = layer(zeros((3,)))\nh = h.relu()\nh + zeros((3,)).trace()"
    )
    assert "from the parameter weight of Linear" in message
    assert notes == [(2, "the value is computed off the tape here")]
