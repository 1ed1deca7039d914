"""A gradient of zero stays zero through an elementwise operation, whatever its derivative."""

import numpy as np
import pytest
from harness import with_gradients

import shapegrad as sg
from shapegrad import nn
from shapegrad._core.context import Interpreter

inf, nan = np.inf, np.nan
EDGES = [0, -0.0, -1, -2, 1e-38, 1e3, 3e38, inf, -inf, nan]

UNARY = """abs square sqrt rsqrt reciprocal exp exp2 expm1 log log2 log1p sin cos erf relu tanh
    sigmoid silu softplus gelu leaky_relu floor nan_to_num tan asin acos atan sinh cosh asinh acosh
    atanh log10 logit erfc erfinv lgamma digamma elu selu mish hardswish hardsigmoid relu6
    log_sigmoid"""
SOURCES = [
    *(f"a.{name}() + b" for name in UNARY.split()),
    *(f"a {operator} b" for operator in ("*", "/", "**", "%")),
    *(f"a {operation} + b" for operation in ("** 2", "** 0.5", "* inf", "/ 0")),
    *("1 / a + (-2) ** b", "a.gelu('tanh') + b.affine(inf, 0)", "a.prelu(b)", "a.maximum(b)"),
    *(f"a.{name}(b)" for name in ("atan2", "hypot", "logaddexp", "xlogy", "copysign")),
    *("a.lerp(b, a)", "a.softplus(2, 9) + b.logit(0)"),
    *(f"nn.{name}(a, b, reduction='none')" for name in ("mse_loss", "kl_div", "bce_with_logits")),
]


def function_of(source):
    return eval(f"lambda a, b: {source}", {"nn": nn, "inf": inf})


@pytest.mark.parametrize("source", SOURCES)
def test_every_derivative_is_dropped(source, every_way):
    for dtype in (np.float32, np.float64):
        a, b = (x.astype(dtype) for x in np.meshgrid(EDGES, EDGES))
        for _, *grads in every_way(with_gradients(function_of(source)), np.zeros_like(a), a, b):
            np.testing.assert_array_equal(grads, 0)


def test_the_branch_that_where_drops(every_way):
    def derivatives(x):
        x = x.trace()
        found = [sg.where(x > 0, x.sqrt() + x.log() / x, x)]
        for _ in range(3):
            found.append(sg.gradient(found[-1], x, create_graph=True))
        return found[1:]

    log = np.log(4)
    expected = [
        [1, 1, 1 / 4 + (1 - log) / 4**2],
        [0, 0, -1 / 32 + (2 * log - 3) / 4**3],
        [0, 0, 3 / 256 + (11 - 6 * log) / 4**4],
    ]
    for found in every_way(derivatives, np.array([-2.0, 0, 4])):
        np.testing.assert_allclose(found, expected, rtol=1e-12)


def test_a_broadcast_operand_is_summed_afterwards(every_way):
    arrays = np.array([0.0, 1]), np.array([inf, 3]), np.array(2.0)
    for *_, of_scale in every_way(with_gradients(lambda x, scale: x * scale), *arrays):
        assert of_scale == 3


def test_a_gradient_that_is_not_zero_keeps_its_infinity_and_nan(every_way):
    for _, grad in every_way(
        with_gradients(sg.sqrt), np.array([1, 1, nan]), np.array([0.0, -1, 4])
    ):
        np.testing.assert_array_equal(grad, [inf, nan, nan])


@pytest.mark.parametrize("source", ["a.sin()", "a * b.exp() - 0", "a / (b + 1)", "a.tanh()"])
def test_a_finite_derivative_is_multiplied_even_by_zero(source, device):
    """Each is `x` near zero, so the gradient that reaches it from its square is zero there."""
    f = function_of(source)
    assert sg.grad(sg.grad(lambda x: f(x, x) ** 2))(sg.tensor(0.0, device=device)).item() == 2


def test_the_square_of_a_root_has_no_gradient_at_zero(device):
    assert sg.grad(lambda x: x.sqrt() ** 2)(sg.tensor(0.0, device=device)).item() == 0


@pytest.mark.parametrize("source", ["a * b", "a / b", "a.sqrt()", "a.log()", "a.exp()", "a ** 2"])
def test_a_common_derivative_is_one_kernel(source):
    a, b = sg.ones((3,)).trace(), sg.ones((3,)).trace()
    out = function_of(source)(a, b)
    names = []

    class Listing(Interpreter):
        def evaluate(self, call, inputs):
            names.append(call.name)
            return self.outer.evaluate(call, inputs)

    loss = out.sum()
    with Listing():
        loss.backward(wrt=[a])
    (name,) = names[names.index("broadcast_to") + 1 :]  # after the derivative of the sum
    assert name.endswith("_backward")
