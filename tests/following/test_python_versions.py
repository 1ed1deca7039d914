"""What Python 3.14 changed. Each test holds on every version, and the slow tests run it on each."""

import sys

import pytest
from following import PRELUDE, findings

import shapegrad as sg

IS_NEW = sys.version_info >= (3, 14)
TEMPLATE = "t" if IS_NEW else "f"  # an f-string evaluates the same expressions


def assert_followed_as_it_runs(source):
    with pytest.raises(sg.ShapeError) as raised:
        exec(PRELUDE + source, {"__name__": "__main__"})
    assert list(findings(source).values()) == [str(raised.value)]


@pytest.mark.parametrize(
    "source",
    [
        'T"{x.ndim!r} and {x @ x}"',
        'T"{1:>{(x @ x).ndim}}"',
        'T"{(x := x.T)}"; x @ zeros((2, 5)); x @ zeros((7, 7))',
    ],
)
def test_the_expressions_of_a_template_string_are_followed(source):
    assert_followed_as_it_runs("x = zeros((2, 3))\n" + source.replace('T"', f'{TEMPLATE}"'))


@pytest.mark.filterwarnings("ignore:functools.partial will be a method descriptor")
def test_a_partial_in_a_class_is_a_method_only_where_python_makes_it_one():
    assert_followed_as_it_runs("""
import functools

class Maker:
    make = functools.partial(lambda *args: zeros((len(args), 3)), 0)

Maker().make() @ zeros((5, 5))
""")


LAZY = """
class Scaled(nn.Linear):
    config: Undefined

    def __init__(self, width: Undefined) -> None:
        super().__init__(width, 1)

    def __call__(self, x: Undefined) -> Undefined:
        return super().__call__(x) * 2

def loss(x: Undefined) -> Undefined:
    return (x * x).sum()
"""


def test_annotations_that_cannot_be_evaluated_are_left_alone():
    names = {"__name__": __name__}
    exec("from __future__ import annotations\n" * (not IS_NEW) + PRELUDE + LAZY, names)
    x, model = sg.ones((3,)), names["Scaled"](3)
    assert repr(model) == "Scaled(3, 1)"
    for wrap in (sg.compile, sg.checkpoint, sg.no_grad()):
        assert wrap(names["loss"])(x).item() == 3
        assert wrap(model)(x).item() == pytest.approx(model(x).item(), abs=1e-6)
    assert sg.grad(names["loss"])(x).tolist() == [2, 2, 2]
