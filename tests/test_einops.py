"""The einops package on our tensors, and the checkers' stand-in for it."""

import contextlib
import subprocess
import sys

import einops
import numpy as np
import pytest
from harness import close

import shapegrad as sg
from shapegrad import nn
from shapegrad._core.abstract import abstract_tensor, evaluate_abstractly
from shapegrad._ops.einops import transform

ARRAY = np.random.default_rng(0).standard_normal((2, 3, 4))


def mixed(x):
    heads = einops.rearrange([x, 2 * x], "n b t (h d) -> (n b) h t d", h=2)
    scores = einops.einsum(heads, heads, "b h query d, b h key d -> b query key")
    packed, shapes = einops.pack([scores, einops.reduce(heads, "b ... d -> b d", "max")], "b *")
    first, second = einops.unpack(packed, shapes, "b *")
    wide = einops.repeat(second, "b d -> b (r d) 3", r=2)
    return einops.reduce(first, "b ... -> b 1 1", "mean") * wide


def test_values_and_derivatives(device):
    x = sg.tensor(ARRAY, device=device)
    np.testing.assert_allclose(einops.asnumpy(mixed(x.trace())), mixed(ARRAY))
    sg.gradcheck(mixed, x)
    _, tangent = sg.jvp(mixed, (x,), (x,))
    close(tangent, 3 * mixed(x))  # it is homogeneous, of degree 3
    close(sg.vmap(mixed)(sg.stack([x, -x])), sg.stack([mixed(x), mixed(-x)]))


def test_a_compiled_function_is_replayed():
    weight, calls = nn.Parameter(sg.tensor(ARRAY)), []

    @sg.compile
    def step(x):
        calls.append(1)
        out = mixed(x.trace() * einops.rearrange(weight, "b t c -> b t c 1")[..., 0])
        return out.sum().backward()[weight]

    for scale in (1, 2, 3):
        x = sg.tensor(ARRAY * scale)
        close(step(x), mixed(x.trace() * weight).sum().backward()[weight])
        einops.rearrange(ARRAY, f"a b c{scale} -> c{scale} b a")  # which changes einops' caches
    assert len(calls) == 1


@pytest.mark.parametrize("first", ["import einops", "pass"])
def test_either_package_may_be_imported_first(first):
    program = f"""
import sys
{first}
was_loaded = "einops" in sys.modules
from shapegrad.nn import Linear
assert ("einops" in sys.modules) == was_loaded
import einops
assert einops.rearrange(Linear(2, 3).weight, "a b -> b a").shape == (2, 3)
"""
    subprocess.run([sys.executable, "-W", "error", "-c", program], check=True)


PATTERNS = """a b c -> c (a b);
a b (c k) -> k a b c; ... c -> (...) c; a ... -> a; a b (c 2) -> a c;
a b c -> a () b 1 c k; a b c -> (a 2) b c 2; a (b k) c -> a b k c; a b (c d) -> a b c d; a b -> a b;
k b c -> b c k; a k c -> a c k; 2 b c -> b c; 1 b c -> b c; a a c -> a c; a b c -> a b c ...;
(a ...) -> a ...; a b ((c)) -> a b c; a b (c -> a b c; a b _ -> a b; a, b, c -> a; a b c; ... ->;
a b c ... -> ... c b a; a b (1 c) -> (a 1) b c; a b 0 -> a b; (a)(b)c->c(b a)"""


@pytest.mark.parametrize("op", ["rearrange", "reduce", "repeat"])
def test_the_checkers_agree_with_einops(op):
    x, reduction = sg.tensor(ARRAY), ["sum"] * (op == "reduce")
    for pattern in PATTERNS.replace("\n", " ").split(";"):
        for lengths in ({}, {"k": 2}):
            expected = []
            with contextlib.suppress(einops.EinopsError, ValueError):
                expected = [getattr(einops, op)(x, pattern, *reduction, **lengths).shape]
            given = pattern, "sum", tuple(lengths), *lengths.values()
            outcomes = evaluate_abstractly(
                lambda given=given: transform(op, abstract_tensor(x._spec), *given).shape
            )
            assert (outcomes.results, bool(outcomes.mistake())) == (expected, not expected), given
