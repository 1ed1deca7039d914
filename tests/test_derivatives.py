"""`gradient`, `grad` and `value_and_grad`."""

import math

import pytest

import shapegrad as sg
from shapegrad import DTypeError, NoneTape, OwnedTape, ShapeError, TapeError, nn


@pytest.fixture
def t(device):
    return lambda data: sg.tensor(data, dtype=sg.f64, device=device)


class TestGradient:
    def test_sources_and_results_have_one_form(self, t):
        x, y, w = t([1, 2]), t([3, 4]).trace(), nn.Parameter(t(5))
        target = x.trace() * y * w
        assert sg.gradient(target, x, retain=True).tolist() == [15, 20]
        as_tuple, as_list = (
            sg.gradient(target, kind([y, w]), retain=True) for kind in (tuple, list)
        )
        assert (type(as_tuple), type(as_list)) == (tuple, list)
        assert [g.tolist() for g in as_tuple] == [g.tolist() for g in as_list] == [[5, 10], 11]

    def test_intermediates_and_the_target_itself(self, t):
        x = t([1, 2]).trace()
        h = x * 3
        y = h * h
        assert [g.tolist() for g in sg.gradient(y, (y, h, x))] == [[1, 1], [6, 12], [18, 36]]

    @pytest.mark.parametrize("create_graph", [False, True])
    def test_it_is_on_the_tape_exactly_with_create_graph(self, t, create_graph):
        x, unread = t([1, 2]).trace(), t([[1]]).trace()
        for target, expected in [(x * x, [2, 4]), (x, [1, 1]), ((x > 0).astype(sg.f64), [0, 0])]:
            grads = sg.gradient(target, (x, unread), create_graph=create_graph)
            assert [g.tolist() for g in grads] == [expected, [[0]]]
            assert {type(g.tape) for g in grads} == {OwnedTape if create_graph else NoneTape}

    def test_derivatives_go_on_past_zero(self, t):
        x = t(2).trace()
        y = x * x * x
        for expected in (12, 12, 6, 0, 0):
            y = sg.gradient(y, x, create_graph=True)
            assert y.item() == expected

    def test_it_releases_the_tape_unless_retained(self, t):
        x = t(1).trace()
        y = x.exp()
        sg.gradient(y, x)
        with pytest.raises(TapeError, match="retain=True"):
            sg.gradient(y, x)

    def test_what_would_be_zero_by_mistake_is_an_error(self, t):
        x, frozen = t(1).trace(), nn.Parameter(t(1), requires_grad=False)
        for source, cause in {
            t(1): "never traced",
            frozen: "frozen",
            t(1).trace(False): "wants no",
        }.items():
            with pytest.raises(TapeError, match=f"source 1 .*{cause}"):
                sg.gradient(x * source, (x, source))
        with sg.no_grad():
            constant = x * 2
        with pytest.raises(TapeError, match="outside no_grad"):
            sg.gradient(constant, x)
        with pytest.raises(TapeError, match="never traced"):
            sg.gradient(x.detach(), x)


class TestGrad:
    def test_it_nests_to_any_order(self, t):
        f = sg.sin
        for order in range(1, 7):
            f = sg.grad(f)
            assert f(t(0.3)).item() == pytest.approx(math.sin(0.3 + order * math.pi / 2))

    def test_other_arguments_pass_through_even_if_one_is_the_first_again(self, t):
        x = t(3).trace()
        value, grad = sg.value_and_grad(lambda a, b, *, scale: a * b * scale)(x, x, scale=2)
        assert (value.item(), grad.item(), sg.gradient(grad, x).item()) == (18, 6, 2)

    def test_results_have_the_arguments_tape(self, t):
        for x in (t(3), t(3).trace(), t(3).trace(False), nn.Parameter(t(3))):
            for context in (sg.no_grad(), sg.detect_anomaly()):
                with context:
                    results = sg.value_and_grad(sg.square)(x)
                assert [(r.item(), type(r.tape)) for r in results] == [
                    (9, type(x.tape)),
                    (6, type(x.tape)),
                ]

    def test_an_inner_derivative_may_read_the_outer_argument(self, t):
        assert sg.grad(lambda x: x * sg.grad(lambda y: x + y)(x))(t(5)).item() == 1
        assert sg.grad(lambda x: x * sg.grad(lambda y: x + y)(t(1)))(t(5)).item() == 1
        assert sg.grad(lambda x: x * sg.grad(lambda y: x * y)(t(1)))(t(5)).item() == 10

    def test_a_traced_value_that_the_function_reads_keeps_its_gradient(self, t):
        def cube(a):
            return a * sg.grad(lambda y: y * a * a)(t(1))

        x = t(2).trace()
        for f in (cube, sg.checkpoint(cube), lambda a: sg.value_and_grad(cube)(a)[0]):
            assert sg.gradient(f(x), x).item() == 12
        assert sg.gradient(x + sg.value_and_grad(lambda c: x * c * c)(t(2))[0], x).item() == 5
        assert sg.grad(lambda a: a * (sg.grad(sg.square)(t(3)) * t(2)))(t(1)).item() == 12

    def test_off_the_tape_the_value_is_inference_and_the_gradient_a_constant(self, t):
        w = nn.Parameter(t(3))
        value, grad = sg.value_and_grad(lambda c: c * w)(t(2))
        assert grad.trace().item() == 3
        with pytest.raises(TapeError, match="gradient would be lost"):
            value.trace()

    def test_a_gradient_penalty_reaches_the_parameters(self, t):
        w = nn.Parameter(t([3, 4]))
        slope = sg.grad(lambda x: (x * w).sum())
        grads = slope(t([0, 0]).trace(False)).square().sum().backward()
        assert (grads[w].tolist(), len(grads)) == ([6, 8], 1)
        assert not slope(t([0, 0])).requires_grad

    def test_bad_functions(self, t):
        with pytest.raises(ShapeError, match=r"grad: needs a scalar"):
            sg.grad(sg.exp)(t([1, 2]))
        with pytest.raises(TapeError, match="grad: the value was never traced"):
            sg.grad(lambda x: x.detach())(t(1))
        with pytest.raises(DTypeError, match="grad: needs a Float first argument"):
            sg.grad(sg.square)(sg.tensor(1))
        with pytest.raises(DTypeError, match="result: expected a tensor, got float"):
            sg.grad(float)(t(1))
