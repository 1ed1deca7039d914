"""A compiled function that returns to Python, for a `custom_op` that reads values."""

from types import SimpleNamespace

import numpy as np
import pytest

import shapegrad as sg
from shapegrad import nn, optim
from shapegrad._core.spec import spec_of


def through_numpy(function):
    return lambda *xs: sg.tensor(function(*(x.numpy() for x in xs)), device=xs[0].device)


def alike(run):
    histories = []
    for wrap in (lambda f: f, sg.compile):
        sg.seed(0)
        np.random.seed(0)
        f, values = run(wrap)
        histories.append(np.concatenate([np.ravel(x.tolist()) for x in values]))
    np.testing.assert_allclose(histories[1], histories[0], rtol=1e-12)
    return f


@pytest.mark.parametrize("backward_too", [False, True])
def test_a_training_step(device, backward_too):
    def run(wrap):
        slope = lambda g, x: g / (1 + x * x)  # noqa: E731
        arctan = sg.custom_op(
            through_numpy(np.arctan), through_numpy(slope) if backward_too else slope
        )
        where = {"dtype": sg.f64, "device": device}
        model = nn.Sequential(
            *(nn.Linear(3, 4, **where), nn.BatchNorm1d(4, **where), arctan, nn.Dropout(0.2)),
            *(nn.Linear(4, 1, **where), arctan),
        )
        opt, runs = optim.SGD(model, lr=0.1, momentum=0.9), []

        @wrap
        def step(x):
            runs.append(1)
            loss = model(x.trace()).square().mean()
            opt.step(loss.backward())
            return loss, arctan(model[0].weight.detach())

        results = [x for _ in range(4) for x in step(sg.randn((5, 3), **where))]
        assert len(runs) == (1 if wrap is sg.compile else 4)
        return step, [*results, *model.state_dict().values()]

    assert alike(run).captures == 1


def test_the_forward_gets_real_values_once_for_each_call():
    seen = []

    def forward(x):
        seen.append(x.tolist())
        return sg.tensor(np.linalg.cholesky(x.numpy()).sum(0))

    f = sg.compile(lambda x: sg.custom_op(forward, lambda g, x: None)(x * x) + 1)
    assert [f(sg.eye(2) * n).tolist() for n in (2, 3)] == [[3, 3], [4, 4]]
    assert seen == [[[4, 0], [0, 4]], [[9, 0], [0, 9]]]
    assert "python(" in f.explain(sg.eye(2))


@pytest.mark.parametrize(
    "body",
    [
        "return op(lambda a: a * s.k)(x)",
        "return op(lambda a: a * s.k)(sg.ones((2,), sg.f64))",
        "return op(lambda a: a + np.random.rand())(x)",
        "return op(lambda a: a + sg.rand((), sg.f64).item())(x) + sg.rand((), sg.f64)",
        "s.k = 2; y = op(lambda a: a * s.k)(x); s.k = 3; return y",
        "return op(lambda a: a * x.numpy())(x * 2)",
        "return sg.custom_op(lambda z: (count(), sg.tensor(z.numpy() * s.n))[1], print)(x)",
        "return sum([op(lambda a: a * k)(x) for k in (1, 2, 3)])",
    ],
)
def test_the_forward_sees_the_state_of_its_own_moment(body):
    def run(wrap):
        s = SimpleNamespace(k=1, n=0)
        names = {"sg": sg, "np": np, "s": s, "count": lambda: setattr(s, "n", s.n + 1)}
        names["op"] = lambda function: sg.custom_op(through_numpy(function), lambda g, x: g)
        exec(f"def f(x): {body}", names)
        f = wrap(names["f"])
        return f, [f(sg.full((2,), 1.0 + s.k, sg.f64)) for s.k in (1, 1, 5, 5)]

    alike(run)


def test_a_check_runs_though_its_result_is_unused():
    def forward(x):
        assert x.item() > 0
        return x

    check = sg.custom_op(forward, lambda g, x: g)
    f = sg.compile(lambda x: (check(x), x * 2)[1])
    assert f(sg.tensor(1.0)).item() == 2
    with pytest.raises(AssertionError):
        f(sg.tensor(-1.0))


def test_a_result_keeps_its_shape_after_many_other_shapes():
    f = sg.compile(sg.custom_op(through_numpy(np.negative), lambda g, x: -g))
    assert f(sg.ones((2,))).tolist() == [-1, -1]
    for length in range(spec_of.cache_info().maxsize):
        sg.zeros((length, 0))
    assert f(sg.ones((2,))).tolist() == [-1, -1]
    assert f.cache_info().replays == 1


def test_a_shape_that_follows_from_values_is_an_error():
    f = sg.compile(sg.custom_op(through_numpy(np.unique), lambda g, x: None, name="unique"))
    assert f(sg.tensor([1.0, 2.0])).tolist() == [1, 2]
    with pytest.raises(sg.CompileError, match=r"unique: .* another shape or dtype"):
        f(sg.tensor([1.0, 1.0]))
