"""`detect_anomaly` and `explain`."""

import re
from xml.etree import ElementTree

import pytest

import shapegrad as sg
from shapegrad import AnomalyError, nn


class TestDetectAnomaly:
    @pytest.mark.parametrize("enter", [lambda x: x, sg.Tensor.trace])
    def test_it_names_the_first_operation_and_the_line(self, enter, device):
        x = enter(sg.tensor([1.0, 3.0], device=device))
        with (
            pytest.raises(AnomalyError, match=r"^log: made a NaN .* \(2,\), at .*debugging.py:\d+"),
            sg.detect_anomaly(),
            sg.no_grad(),
        ):
            ((x - 2).log() * 2).sum()
        assert (x - 2).log().isnan().any()

    def test_it_names_an_operation_and_not_its_parts(self):
        with pytest.raises(AnomalyError, match=r"^layer_norm: made a NaN"), sg.detect_anomaly():
            nn.layer_norm(sg.ones((2,)), 2, eps=0)

    def test_it_says_when_the_nan_came_from_outside(self):
        x = sg.tensor([float("nan")])
        with sg.detect_anomaly():
            assert x.nan_to_num().item() == 0
            with pytest.raises(AnomalyError, match=r"^mul: input 1, of shape \(1,\), already held"):
                2 * x

    @pytest.mark.parametrize("wrap", [lambda f: f, sg.checkpoint])
    def test_it_names_a_derivative(self, wrap, device):
        @sg.detect_anomaly()
        def step(x):
            return wrap(lambda x: x.square().sqrt())(x.trace()).sum().backward()[x]

        assert step(sg.tensor([4.0], device=device)).item() == 1
        message = r"^square: its derivative made a NaN .*debugging.py.* reached it was infinite"
        with pytest.raises(AnomalyError, match=message):
            step(sg.tensor([0.0], device=device))

    def test_it_says_when_there_is_no_derivative(self):
        with (
            pytest.raises(AnomalyError, match=r"^pow: .* no finite derivative"),
            sg.detect_anomaly(),
        ):
            ((-2) ** sg.tensor(3.0).trace()).backward()

    def test_it_passes_a_derivative_that_a_zero_gradient_drops(self, device):
        x = sg.tensor([0.0, 4.0], device=device).trace()
        with sg.detect_anomaly():
            assert sg.where(x > 0, x.sqrt(), 0).sum().backward()[x].tolist() == [0, 0.25]

    def test_it_passes_what_an_operation_handles_itself(self):
        x, hidden = sg.zeros((2, 2)).trace(), sg.zeros((2, 2), sg.bool_)
        with sg.detect_anomaly():
            loss = nn.attention(x, x, x, hidden).norm() + x.std() + (x**0).sum()
            assert loss.backward()[x].isfinite().all()


class TwoHeads(nn.Module):
    def __init__(self):
        self.trunk, self.used, self.unused = nn.Linear(4, 8), nn.Linear(8, 2), nn.Linear(8, 3)


class TestExplain:
    @pytest.fixture
    def run(self):
        model, x = TwoHeads(), sg.ones((5, 4))
        h = model.trunk((x.trace() * 2).reshape((5, 4))).relu()
        return model, model.used(h).sum(), model.unused(h)

    def test_the_table(self, run):
        model, loss, other = run
        assert str(sg.explain(loss, wrt=model, also=[other])) == (
            "#  operation  inputs              output  saved bytes  gradient bytes  reached\n"
            "0  mul        (5, 4)              (5, 4)            0               0  no\n"
            "1  reshape    (5, 4)              (5, 4)            0               0  no\n"
            "2  linear     (5, 4) (8, 4) (8,)  (5, 8)           80             160  yes\n"
            "3  relu       (5, 8)              (5, 8)          160             160  yes\n"
            "4  linear     (5, 8) (2, 8) (2,)  (5, 2)            0              40  yes\n"
            "5  sum        (5, 2)              ()                0               0  yes\n"
            "6  linear     (5, 8) (3, 8) (3,)  (5, 3)            0               0  no\n"
            "\n"
            "leaf           shape   gradient bytes\n"
            "input          (5, 4)            none\n"
            "trunk.weight   (8, 4)             128\n"
            "trunk.bias     (8,)                32\n"
            "used.weight    (2, 8)              64\n"
            "used.bias      (2,)                 8\n"
            "unused.weight  (3, 8)            none\n"
            "unused.bias    (3,)              none\n"
            "\n"
            "backward reaches 4 of 7 operations and 4 of 7 leaves; 240 bytes are saved"
        )

    @pytest.mark.parametrize("chosen", [None, "trunk", "used", "unused"])
    def test_it_foretells_the_backward_pass(self, run, chosen):
        model, loss, other = run
        wrt = chosen and getattr(model, chosen)
        told, grads = sg.explain(loss, wrt, other), loss.backward(wrt)
        assert sum(op.reached for op in told.operations) == grads.stats.ops_run
        assert sum(leaf.has_gradient for leaf in told.leaves) == len(grads)
        assert (
            sum(x.gradient_bytes > 0 for x in told.operations + told.leaves)
            == grads.stats.allocations
        )
        assert sum(op.released for op in sg.explain(loss).operations) == grads.stats.ops_run

    def test_both_pictures_mark_what_is_reached(self, run):
        model, loss, other = run
        told = sg.explain(loss, model, other)
        for source in (told.to_dot(), told._repr_svg_()):
            assert (source.count("#cfe6ff"), source.count("#ffe2b0")) == (4, 4)
        assert told.to_dot().count("->") == 13

    def test_names_stay_text(self):
        name, model = '"]; </text><script>&amp;\\N\n\x00', nn.Module()
        model.parts = {name: nn.Parameter(sg.ones((1,)))}
        op = sg.custom_op(sg.maximum, lambda g, a, b: (g, g), name=name)
        told = sg.explain(op(sg.ones((1,)).trace(), model.parts[name]), wrt=model)
        shown = '"]; </text><script>&amp;\\N\\n\\x00'
        texts = [node.text for node in ElementTree.fromstring(told.to_svg()).iter() if node.text]
        assert {f"{shown} (1,)", f"parts.{shown} (1,)"} < set(texts)
        assert "script" not in re.sub(r'"(\\.|[^"\\])*"', "", told.to_dot())
        assert str(told).count(shown) == 2

    def test_a_leaf_has_an_empty_tape_and_a_constant_none(self):
        assert "0 of 0 operations" in sg.explain(sg.ones(()).trace()).to_svg()
        with pytest.raises(sg.TapeError, match="explain: the value was never traced"):
            sg.explain(sg.ones(()))
