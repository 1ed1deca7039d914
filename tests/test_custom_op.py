"""`custom_op`, and `gradcheck`, which is how a user tests one."""

import weakref

import numpy as np
import pytest

import shapegrad as sg
from shapegrad import GradcheckError, TapeError, nn

hypot = sg.custom_op(
    lambda a, b: sg.tensor(np.hypot(a.numpy(), b.numpy()), device=a.device),
    lambda g, out, a, b: (g * a / out, g * b / out),
    name="hypot",
    reads="both",
)


class TestCustomOp:
    def test_it_is_one_operation_with_every_order(self, device):
        a, b = sg.randn((3,), device=device), sg.randn((3,), device=device)
        assert hypot(a.trace(), b).tape.names() == ["hypot"]
        assert type(hypot(a, b).tape) is sg.NoneTape
        assert sg.gradcheck(hypot, a, b, order=3)

    def test_backward_may_use_numpy_and_settings(self):
        def forward(x, power, *, scale):
            return sg.tensor(scale * x.numpy() ** power)

        def backward(g, x, power, *, scale):
            return sg.tensor(g.numpy() * scale * power * x.numpy() ** (power - 1))

        op, x = sg.custom_op(forward, backward), sg.tensor([2.0]).trace()
        assert sg.gradient(op(x, 3, scale=10), x).item() == 120
        with pytest.raises(TapeError, match="detach"):  # and not a second derivative of zero
            sg.gradient(op(x, 3, scale=10), x, create_graph=True)

    def test_gradients_that_are_the_incoming_one_or_none(self):
        add = sg.custom_op(lambda a, b, c: a + b + c, lambda g, *_: (g, g, None))
        a, b, c = (nn.Parameter(sg.zeros((2,))) for _ in range(3))
        grads = ((a * 5 + add(a, b, c)) * sg.ones((2,)).trace()).sum().backward()
        assert (grads[a].tolist(), grads[b].tolist(), c in grads) == ([6, 6], [1, 1], False)

    def test_with_the_output_it_saves_no_input(self):
        exp = sg.custom_op(sg.exp, lambda g, out: g * out, reads="output")
        h = sg.zeros((3,)).trace() + 1
        memory, out = weakref.ref(h._array), exp(h)
        del h
        assert (memory(), out.op) == (None, "exp")
        assert sg.gradcheck(exp, sg.randn((3,)), order=2)

    def test_a_result_never_shows_a_later_write(self):
        w = nn.Parameter(sg.ones((1,)))
        out = sg.custom_op(lambda x: x, lambda g, x: -g)(w)
        w.assign(sg.zeros((1,)))
        assert out.item() == 1

    def test_a_hidden_parameter_is_refused(self):
        w, x = nn.Parameter(sg.ones((2,))), sg.ones((2,)).trace()
        op = sg.custom_op(lambda a, b=w: a * b, lambda g, a: g, name="scale")
        through_numpy = sg.custom_op(
            lambda a, b: a * sg.tensor(b[0].numpy()), lambda g, *_: g, name="scale"
        )
        with sg.no_grad():
            assert op(x).tolist() == [1, 1]
        for call in (lambda: op(x), lambda: op(x, b=x), lambda: through_numpy(x, [w])):
            with pytest.raises(TapeError, match="scale: forward read a parameter or a traced"):
                call()

    @pytest.mark.parametrize(
        ("backward", "message"),
        [
            (lambda g, x: (g, g), "for each of 1 tensor arguments, got 2"),
            (lambda g, x: g.sum(), r"argument 0: expected shape \(2,\), got \(\)"),
            (lambda g, x: g.astype(sg.f64), "dtypes differ"),
            (lambda g, x: g.numpy(), "expected a tensor, got ndarray"),
        ],
    )
    def test_a_gradient_that_does_not_fit_is_refused(self, backward, message):
        loss = sg.custom_op(sg.exp, backward)(sg.ones((2,)).trace()).sum()
        with pytest.raises(sg.ShapegradError, match=f"exp: .*{message}"):
            loss.backward()


class Normalised(nn.Module):
    def __init__(self):
        self.layer = nn.Linear(3, 2)
        self.mean, self.variance = nn.Buffer(sg.zeros((2,))), nn.Buffer(sg.ones((2,)))

    def __call__(self, x):
        return nn.dropout(nn.batch_norm(self.layer(x), self.mean, self.variance, training=True))


class TestGradcheck:
    @pytest.mark.parametrize(
        "backward",
        [
            lambda g, x: g,
            lambda g, x: g.T * 1.001,
            lambda g, x: g.T * float("nan"),
            lambda g, x: None,
        ],
        ids=["untransposed", "slightly off", "nan", "missing"],
    )
    def test_it_rejects_a_wrong_derivative(self, backward):
        x = sg.randn((3, 3))
        assert sg.gradcheck(sg.custom_op(lambda x: x.T, lambda g, x: g.T), x)
        with pytest.raises(GradcheckError, match=r"order 1 for input 0 is wrong at \d of 9"):
            sg.gradcheck(sg.custom_op(lambda x: x.T, backward), x)

    def test_it_rejects_a_wrong_second_derivative(self):
        sine = sg.custom_op(sg.sin, lambda g, x: g * x.detach().cos())
        assert sg.gradcheck(sine, sg.randn((3,)))
        with pytest.raises(GradcheckError, match="order 2"):
            sg.gradcheck(sine, sg.randn((3,)), order=2)

    def test_it_checks_parameters_and_leaves_the_module_as_it_was(self):
        model, x = Normalised(), sg.randn((5, 3))
        before, loss = model.state_dict(), nn.linear(x.trace(), model.layer.weight).sum()
        assert sg.gradcheck(model, x, order=2)
        with pytest.raises(GradcheckError, match=r"for layer\.bias is wrong"):
            sg.gradcheck(lambda x: model(x) + model.layer.bias.detach(), x, wrt=model)
        for name, value in model.state_dict().items():
            assert (value.dtype, value.tolist()) == (sg.f32, before[name].tolist())
        assert model.layer.weight in loss.backward()

    def test_wrt_chooses_among_the_inputs(self):
        a, b, labels = sg.randn((2, 3)), sg.randn((2, 3)), sg.tensor([0, 2])

        def f(a, b, labels, scale):
            return nn.cross_entropy(a * b.detach(), labels) * scale, a.argmax()

        assert sg.gradcheck(f, a, b, labels, 2.0, wrt=a)
        with pytest.raises(GradcheckError, match="input 1"):
            sg.gradcheck(f, a, b, labels, 2.0)

    def test_a_tensor_passed_twice_is_two_arguments(self):
        x = sg.randn((2,))
        with pytest.raises(GradcheckError):
            sg.gradcheck(sg.custom_op(lambda a, b: a - b, lambda g, *_: (-g, g)), x, x)

    def test_it_never_passes_without_checking(self):
        with pytest.raises(ValueError, match="nothing to check"):
            sg.gradcheck(sg.square, sg.arange(3))
        with pytest.raises(ValueError, match="no Float tensor"):
            sg.gradcheck(sg.argmax, sg.randn((3,)))
