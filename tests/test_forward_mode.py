"""`jvp`, `vjp`, `jacobian` and `hessian`. Their rules are in `test_transform_rules.py`."""

import weakref

import numpy as np
import pytest
from harness import close

import shapegrad as sg
from shapegrad import nn


def randn(*shape):
    return sg.randn(shape, sg.f64)


def slope(f, x):
    return sg.jvp(f, (x,), (sg.ones_like(x),))[1]


def test_jvp_keeps_no_tape_and_frees_each_step():
    layer, steps = nn.Linear(3, 3), []

    def chain(x):
        for _ in range(10):
            x = layer(x).tanh()
            steps.append(weakref.ref(x._array))
        assert [step() is not None for step in steps] == [False] * 9 + [True]
        return x

    for x in sg.jvp(chain, (sg.randn((3,)),), (sg.randn((3,)),)):
        assert (type(x.tape), x.op, x.requires_grad) == (sg.NoneTape, None, False)


def test_trees_constants_and_ints():
    def f(p, x):
        return {"y": p["w"] * x, "fixed": sg.ones((2,)), "best": x.argmax()}

    w, x = randn(2), randn(2)
    out, tangent = sg.jvp(f, ({"w": w, "b": w}, x), ({"b": w, "w": x}, None))
    close(out["y"], w * x)
    close(tangent["y"], x * x)
    assert (tangent["fixed"].tolist(), tangent["best"].item()) == ([0, 0], 0)


def test_an_argument_without_a_tangent_may_be_anything():
    layer, x, labels = nn.Linear(2, 2), sg.randn((3, 2)), sg.tensor([0, 1, 0])

    def loss(model, x, labels, scale):
        return nn.cross_entropy(model(x), labels) * scale

    found = sg.jvp(loss, (layer, x, labels, 2.0), (None, x, None, None))[1]
    close(found, (sg.grad(lambda x: loss(layer, x, labels, 2.0))(x) * x).sum())


def test_what_stops_a_gradient_stops_a_tangent():
    x = randn(3)
    close(slope(lambda y: y * y.detach(), x), x)
    close(slope(lambda y: y * sg.no_grad()(sg.exp)(y), x), x.exp())
    layer = nn.Linear(3, 1, dtype=sg.f64)
    gradient = sg.no_grad()(sg.grad(lambda m, y: m(y).sum()))
    close(slope(lambda y: gradient(layer, y)[layer.weight][0] + y, x), sg.ones_like(x))
    with sg.no_grad():
        close(slope(sg.exp, x), x.exp())
        close(slope(sg.grad(lambda y: (y**3).sum()), x), 6 * x)


def test_a_backward_pass_inside_jvp_is_differentiated():
    def gradient(x):
        return (x.trace()[[0, 0, 1]] ** 3 + x.trace()[0]).sum().backward()[x]

    x = randn(2)
    close(slope(gradient, x), x * sg.tensor([12.0, 6.0], dtype=sg.f64))


def test_a_zero_tangent_absorbs_an_infinite_slope():
    x = sg.tensor([0.0, 4.0])
    assert sg.jvp(sg.sqrt, (x,), (sg.tensor([0.0, 1.0]),))[1].tolist() == [0, 0.25]


def test_a_model_trains_through_its_tangent():
    model, x = nn.Sequential(nn.Linear(1, 4), nn.Tanh(), nn.Linear(4, 1)), sg.randn((5, 1))
    traced = x.trace()
    expected = sg.gradient(model(traced), traced, create_graph=True).square().sum().backward()
    for grads in (
        slope(model, traced).square().sum().backward(),
        sg.grad(lambda m: slope(m, x).square().sum())(model),
    ):
        close(grads[model[0].weight], expected[model[0].weight])
    with pytest.raises(sg.TapeError, match="gradient would be lost"):
        slope(model, x) + traced


def test_the_derivative_for_a_tangent_and_for_a_cotangent():
    x, v = randn(3), randn(3)
    curvature = sg.grad(lambda y: (y**3).sum())
    close(sg.grad(lambda t: sg.jvp(curvature, (x,), (t,))[1].sum())(v), 6 * x)
    pullback = sg.vjp(sg.sin, x)[1]
    close(sg.grad(lambda u: pullback(u)[0].sum())(v), x.cos())
    assert not sg.grad(lambda u: pullback(u)[0].sum())(v).requires_grad
    close(slope(lambda u: pullback(u)[0], v), x.cos())


@pytest.mark.parametrize("reads", ["inputs", "output", "both"])
def test_a_custom_op_has_the_transpose_of_its_backward(reads):
    def backward(g, first, *rest):
        return 3 * g * (first.exp() if reads == "inputs" else first)

    op, x = sg.custom_op(lambda x: sg.tensor(np.exp(x.numpy())), backward, reads=reads), randn(3)
    close(slope(op, x), 3 * x.exp())
    second = (3 if reads == "inputs" else 9) * x.exp()
    close(slope(lambda y: slope(op, y), x), second)
    close(sg.grad(lambda y: slope(op, y).sum())(x), second)
    close(slope(sg.grad(lambda y: op(y).sum()), x), second)


def _closure(x):
    plain, tape = x.split_tape()
    return plain.detach().put_tape(tape.add_backward_op("mine", lambda grads: None))


@pytest.mark.parametrize(
    ("f", "message"),
    [
        (lambda x: sg.tensor(x.numpy()), "tangent would be lost"),
        (sg.custom_op(sg.exp, lambda g, x: sg.tensor(g.numpy())), "in tensor operations"),
        (sg.custom_op(sg.exp, lambda g, x: g.detach() * x), "must not detach"),
        (lambda x: sg.custom_op(lambda y: y * x, lambda g, y: g)(x), "would be lost"),
        (_closure, "sg.custom_op"),
    ],
)
def test_no_tangent_is_lost_in_silence(f, message):
    with pytest.raises(sg.TapeError, match=message):
        slope(f, randn(2))


@pytest.mark.parametrize(
    "around", [lambda f: f, sg.vmap, sg.compile], ids=["plain", "vmap", "compile"]
)
def test_each_gradient_of_a_custom_op_follows_the_upstream_one_or_is_zero(around):
    a, b = randn(2, 3), randn(2, 3)
    stopping = sg.custom_op(lambda a, b: a * b, lambda g, a, b: (g * b, sg.zeros_like(b)))
    close(around(lambda a, b: sg.jvp(stopping, (a, b), (a, b))[1])(a, b), a * b)
    close(around(lambda a, b: slope(lambda y: stopping(a, y), b))(a, b), sg.zeros_like(a))
    detaching = sg.custom_op(lambda a, b: a * b, lambda g, a, b: (g * b, g.detach() * a))
    with pytest.raises(sg.TapeError, match="must not detach"):
        around(lambda a, b: sg.jvp(detaching, (a, b), (a, b)))(a, b)


def test_a_tangent_that_is_written_to_a_buffer_warns():
    buffer = nn.Buffer(randn(2))
    with pytest.warns(sg.ShapegradWarning, match="detach"):
        slope(lambda x: buffer.assign(x) or x, randn(2))


def test_a_pullback_serves_many_times_and_takes_trees():
    a, b, u = randn(2), randn(2), randn(2)
    out, pullback = sg.vjp(lambda p, c: [p["a"] * c, p["a"], p["a"]], {"a": a, "unused": b}, b)
    close(out[0], a * b)
    for _ in range(2):
        of_tree, of_b = pullback([u, u, a])
        close(of_tree["a"], u * b + u + a)
        close(of_tree["unused"], sg.zeros_like(b))
        close(of_b, u * a)


def test_the_shapes_of_jacobians_and_hessians():
    w, x = randn(2, 3), randn(3)
    close(sg.jacobian(lambda x, w: w @ x)(x, w), w)
    assert sg.jacobian(lambda w: w.T * 2)(w).shape == (3, 2, 2, 3)
    assert sg.hessian(lambda w: (w @ x) ** 3)(w).shape == (2, 2, 3, 2, 3)
    assert sg.jacobian(sg.exp)(randn(0, 2)).shape == (0, 2, 0, 2)
    close(sg.hessian(lambda x: (w @ x).square().sum())(x), 2 * w.T @ w)
    close(sg.hessian(sg.sum)(x), sg.zeros((3, 3), sg.f64))


def test_the_hessian_of_a_tree_is_a_tree_of_trees():
    a, b = randn(2), randn(3)
    found = sg.hessian(lambda p: p["a"].square().sum() * p["b"].sum())({"a": a, "b": b})
    close(found["a"]["a"], 2 * b.sum() * sg.eye(2, dtype=sg.f64))
    close(found["a"]["b"], (2 * a).outer(sg.ones_like(b)))
    close(found["b"]["a"], found["a"]["b"].T)


def test_a_jacobian_is_on_the_tape_if_its_argument_is():
    layer, x = nn.Linear(3, 2), sg.randn((3,))
    grads = sg.jacobian(layer)(x.trace()).square().sum().backward()
    close(grads[layer.weight], 2 * layer.weight)
    with pytest.warns(sg.ShapegradWarning, match="trains nothing"):
        sg.jacobian(layer)(x) * x.trace()


X = sg.ones((2,))


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: sg.jvp(sg.exp, X, X), TypeError, r"write jvp\(f, \(x,\), \(v,\)\)"),
        (lambda: sg.jvp(sg.exp, (X,), (X, X)), ValueError, "must be like a tuple of 1"),
        (lambda: sg.jvp(sg.exp, (X,), (X[:1],)), sg.ShapeError, r"tangents\[0\]"),
        (lambda: sg.jvp(sg.exp, (X,), (X.astype(sg.f64),)), sg.DTypeError, r"tangents\[0\]"),
        (lambda: sg.jvp(sg.exp, (2.0,), (1.0,)), sg.DTypeError, "sg.tensor"),
        (lambda: sg.jvp(sg.abs, (sg.arange(2),), (X,)), sg.DTypeError, "i64"),
        (lambda: sg.jvp(lambda x: x.sum().item(), (X,), (X,)), sg.DTypeError, "return tensors"),
        (lambda: sg.vjp(sg.exp, X)[1](X.sum()), sg.ShapeError, "cotangent"),
        (lambda: sg.jacobian(sg.argmax)(X), sg.DTypeError, "i64"),
        (lambda: sg.hessian(sg.sum)(nn.Linear(1, 1)), TypeError, "with_parameters"),
    ],
)
def test_mistakes(call, error, message):
    with pytest.raises(error, match=message):
        call()
