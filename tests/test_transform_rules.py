"""`jvp` and `vmap` of every row of the tables of operations and layers."""

import gc
import itertools

import numpy as np
import pytest
from cases import CASES, LAYER_CASES
from harness import LayerCase, is_float, tensors, weighted

import shapegrad as sg
from shapegrad import nn
from shapegrad._backends.backend import SAME
from shapegrad._core.memory import no_outputs
from shapegrad._core.primitive import Primitive
from shapegrad._ops.families import Elementwise

SIZE = 3  # of a batch. Rows have axes of this size too, so the values must tell them apart.


class Row:
    """A row as a function of tensors alone. A layer's parameters come after its inputs."""

    def __init__(self, case, device):
        self.case, self.device, self.state = case, device, {}
        if isinstance(case, LayerCase):
            self.layer = case.made(sg.f64, device)
            self.state = {k: p.numpy() for k, p in self.layer.named_parameters()}

    def arrays(self, example=0):
        rng = np.random.default_rng(example)
        given = (
            [np.asarray(x.draw(rng)) for x in self.case.inputs] if example else self.case.arrays()
        )
        return given + [x + 0.1 * rng.standard_normal(x.shape) for x in self.state.values()]

    def tensors(self, arrays):
        return tensors(arrays, device=self.device)

    def __call__(self, *inputs):
        if not isinstance(self.case, LayerCase):
            return self.case(*inputs)
        count = len(self.case.inputs)
        layer = nn.with_parameters(self.layer, dict(zip(self.state, inputs[count:], strict=True)))
        return self.case.applied(layer, *inputs[:count])

    def subsets(self):
        """Of the inputs, with the parameters as one more; and then each parameter alone."""
        count = len(self.case.inputs)
        groups = [[at] for at in range(count)]
        groups += [[*range(count, count + len(self.state))]] if self.state else []
        for n in range(1, len(groups) + 1):
            yield from ([*itertools.chain(*chosen)] for chosen in itertools.combinations(groups, n))
        if 1 < len(self.state) <= 4:
            yield from ([at] for at in groups[-1])


def _has_gradient(case):
    row = Row(case, sg.Cpu())
    inputs = row.tensors(row.arrays())
    return is_float(row(*inputs)) and any(map(is_float, inputs))


ROWS = [case for case in CASES + LAYER_CASES if case.inputs]
DIFFERENTIABLE = [case for case in ROWS if _has_gradient(case)]


def of_floats(f, inputs):
    """`f` as a function of its `Float` inputs, and those."""

    def function(*floats):
        given = iter(floats)
        return f(*(next(given) if is_float(x) else x for x in inputs))

    return function, tuple(filter(is_float, inputs))


def random_like(xs, seed):
    rng = np.random.default_rng(seed)
    return tuple(sg.tensor(rng.standard_normal(x.shape), device=x.device) for x in xs)


def gradient_of(f):
    """Squaring makes the gradient that enters the operation depend on the inputs too."""

    def gradient(*inputs):
        function, floats = of_floats(f, inputs)
        return sg.grad(lambda xs: weighted(function(*xs).square()))(floats)

    return gradient


def assert_close(actual, expected, tolerance=1e-10):
    for ours, theirs in zip(actual, expected, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=tolerance, atol=tolerance, strict=True)


def central_differences(f, primals, tangents, step=1e-6):
    ahead, behind = (
        f(*(x + t * by for x, t in zip(primals, tangents, strict=True))) for by in (step, -step)
    )
    return [(a - b) / (2 * step) for a, b in zip(ahead, behind, strict=True)]


def is_padded(case):
    """A padding row is read, and yet by definition has no derivative."""
    return "padding_idx" in repr(case)


@pytest.mark.parametrize("case", DIFFERENTIABLE, ids=repr)
def test_jvp_matches_finite_differences_and_is_the_transpose_of_vjp(case, device):
    row = Row(case, device)
    f, primals = of_floats(row, row.tensors(row.arrays()))
    tangents = random_like(primals, 1)
    out, tangent = sg.jvp(f, primals, tangents)
    assert_close([out], [f(*primals)])
    if not is_padded(case):
        assert_close([tangent], central_differences(lambda *x: [f(*x)], primals, tangents), 1e-6)

    (upstream,) = random_like([out], 2)
    for at, grad in enumerate(sg.vjp(f, *primals)[1](upstream)):
        alone = [t if place == at else None for place, t in enumerate(tangents)]
        forward = (sg.jvp(f, primals, alone)[1] * upstream).sum()
        assert_close([forward], [(grad * tangents[at]).sum()])


@pytest.mark.parametrize("case", [x for x in DIFFERENTIABLE if not is_padded(x)], ids=repr)
def test_jvp_of_a_gradient_and_gradient_of_a_jvp_match_finite_differences(case):
    row = Row(case, sg.Cpu())
    f, primals = of_floats(row, row.tensors(row.arrays()))
    tangents = random_like(primals, 1)
    expected = central_differences(gradient_of(f), primals, tangents)
    assert_close(sg.jvp(gradient_of(f), primals, tangents)[1], expected, 1e-5)

    def slope(xs):
        return sg.jvp(lambda *x: weighted(f(*x).square()), xs, tangents)[1]

    assert_close(sg.grad(slope)(primals), expected, 1e-5)


def batches(row):
    """For each subset: `in_axes`, the arguments for `vmap`, and those of each turn of a loop."""
    examples = [row.tensors(row.arrays(n)) for n in range(SIZE)]
    for subset in row.subsets():
        axes = tuple(0 if at in subset else None for at in range(len(examples[0])))
        turns = [
            [x if at in subset else examples[0][at] for at, x in enumerate(xs)] for xs in examples
        ]
        columns = zip(*turns, strict=True)
        given = [sg.stack(xs) if at in subset else xs[0] for at, xs in enumerate(columns)]
        yield axes, given, turns


def mapped_or_refused(f, axes, given):
    """Only a mask that selects elements may be refused, since their number would differ."""
    try:
        return sg.vmap(f, axes)(*given)
    except sg.ShapeError as error:
        if "another length for each example" not in str(error):
            raise
    return None


def drawing_nothing(cases):
    """Unlike a loop with one seed, `vmap` draws anew for each example: see `test_vmap.py`."""
    return [case for case in cases if "rng=" not in case.source]


@pytest.mark.parametrize("case", drawing_nothing(ROWS), ids=repr)
def test_vmap_matches_a_loop(case, device):
    row = Row(case, device)
    for axes, given, turns in batches(row):
        if (out := mapped_or_refused(row, axes, given)) is not None:
            assert_close([out], [sg.stack([row(*xs) for xs in turns])])


@pytest.mark.parametrize("case", drawing_nothing(DIFFERENTIABLE), ids=repr)
def test_vmap_of_a_gradient_and_gradient_of_a_vmap_match_a_loop(case):
    row = Row(case, sg.Cpu())
    for axes, given, turns in batches(row):
        if (each := mapped_or_refused(gradient_of(row), axes, given)) is None:
            continue
        expected = [*map(sg.stack, zip(*(gradient_of(row)(*xs) for xs in turns), strict=True))]
        assert_close(each, expected)

        mapped, floats = of_floats(sg.vmap(lambda *xs: weighted(row(*xs).square()), axes), given)
        totals = sg.grad(lambda xs, mapped=mapped: mapped(*xs).sum())(floats)
        pairs = zip(expected, floats, strict=True)
        assert_close(totals, [x if x.ndim == y.ndim else x.sum(0) for x, y in pairs])


@pytest.mark.parametrize("case", DIFFERENTIABLE, ids=repr)
def test_a_pullback_under_two_vmaps_matches_a_loop(case):
    row = Row(case, sg.Cpu())
    f, primals = of_floats(row, row.tensors(row.arrays()))
    out, pullback = sg.vjp(f, *primals)
    seeds = random_like([out] * 4, 3)
    found = sg.vmap(sg.vmap(pullback))(sg.stack(seeds).reshape((2, 2, *out.shape)))
    expected = map(sg.stack, zip(*map(pullback, seeds), strict=True))
    assert_close([x.flatten(0, 1) for x in found], expected)


# The first have no tensor among their inputs. The others serve only where `is_plain` holds.
NEVER_BATCHED = {"full", "arange", "linspace", "eye", "tri", "pool_counts", "python"}
NEVER_BATCHED |= {"sum_of_squares", "coalesce_rows", "take_rows", "spread_rows"}
NEVER_BATCHED |= {"fftfreq"}


def lacks(primitive):
    """The rules that it needs, and has not."""
    only_writes = primitive.writes_first or (primitive.lower and primitive.infer is no_outputs)
    if primitive.decompose or primitive.only_checks or only_writes:
        return []
    rules = primitive.vjp if isinstance(primitive.vjp, list | tuple) else [primitive.vjp]
    has_vjp = any(rules) or type(primitive).input_vjp is not Primitive.input_vjp
    has_jvp = primitive.jvp or isinstance(primitive, Elementwise)
    has_batch = primitive.batch or primitive.kernel is SAME or primitive.name in NEVER_BATCHED
    return ["jvp"] * (has_vjp and not has_jvp) + ["batch"] * (not has_batch)


def test_every_primitive_has_its_rules():
    gc.unfreeze()  # or it would list nothing that was made before the tests began
    found = [x for x in gc.get_objects() if issubclass(type(x), Primitive)]
    gc.freeze()
    ours = [x for x in found if x.infer.__module__.startswith("shapegrad.")]
    assert len(ours) > 200
    assert [(x.name, lacks(x)) for x in ours if lacks(x)] == []


def test_a_primitive_without_rules_is_found():
    assert lacks(Primitive("new", lambda op, x: x, vjp=[lambda g: g])) == ["jvp", "batch"]
