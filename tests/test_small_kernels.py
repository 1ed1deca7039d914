"""The plain loops for small and integer tensors, against NumPy, at the values where they differ."""

import numpy as np
import pytest

import shapegrad as sg
from shapegrad import nn

FLOATS = [0.0, -0.0, 1.0, -1.0, 0.5, 2.0, -2.5, 3.0, 7.25, np.inf, -np.inf, np.nan]
INTS = [0, 1, -1, 2, -3, 7, 63, 64, -64, 2**31, 2**63 - 1, -(2**63)]
POOLS = {
    "f32": np.float32(FLOATS),
    "f64": np.float64(FLOATS),
    "finite": np.float32(FLOATS[2:9]),
    "i64": np.int64(INTS),
    "nonzero": np.int64(INTS[1:]),
    "unsigned": np.int64([x for x in INTS if x >= 0]),
    "i32": np.int64(INTS).astype(np.int32),
    "u8": np.int64(INTS).astype(np.uint8),
    "bool": np.array([True, False]),
}
SHAPES = [(1, 1, 1), (2, 3, 4), (3, 0, 2), (4, 16, 16), (5, 5, 41)]  # up to 1,024, and just over
LAYOUTS = [lambda x: x, lambda x: x.permute((2, 1, 0)), lambda x: x.flip(1), lambda x: x[..., ::2]]

OPERATORS = "+ - * // % & | ^ << >> < <= == !="
REDUCTIONS = "sum mean prod max min any all var std norm logsumexp"
SOURCES = [
    *(f"a {op} {b}" for op in OPERATORS.split() for b in ("b", "b[:1, :, :1]", "3")),
    *(f"a.{f}({axis})" for f in REDUCTIONS.split() for axis in ("", "0", "-1, True", "(0, 2)")),
    *(f"a.{f}({axis})" for f in ("argmax", "argmin") for axis in ("", "0", "-1, True")),
    *(f"a.norm(1, ord={order})" for order in (1, 3, "float('inf')")),
    *(f"a.astype(sg.{x})" for x in ("f32", "f64", "bool_")),
    *(f"a.clip(-2, 7).nan_to_num().abs().astype(sg.{x})" for x in ("i64", "i32", "u8")),
    *(f"a.pad((1, 5), '{mode}')" for mode in ("constant", "edge", "reflect", "symmetric", "wrap")),
    *(f"a.sort({x})[{part}]" for x in ("", "0, True") for part in (0, 1)),
    *(f"nn.upscale2d(a, {x})" for x in ("2", "size=(3, 7)", "1.5, 'bilinear'")),
    *("~a", "a.maximum(b)", "a.minimum(b)", "a.clip(min=b)", "a.clip(max=b)", "a.nan_to_num()"),
    *("sg.where(a > b, a, b)", "a[a > b]", "a.cumsum()", "a.cumsum(1)", "a.tril(1)", "a.triu(-9)"),
    *("a.roll(5)", "a.roll((-7, 2), (0, 2))", "a.repeat(2, axis=1)", "a.tile((2, 1))"),
    *("sg.stack([a, b], 2)", "a.flatten()", "a[:, [0, -1]]", "sg.outer(a[0, :, 0], b[0, :, 0])"),
    *("nn.avg_pool2d(a, 3, 2, 1, True, False)", "nn.kl_div(a, b, reduction='none')"),
]


def outcome(source, arrays, layout, device):
    a, b = (layout(sg.tensor(x, device=device)) for x in arrays)
    try:
        return eval(source, {"sg": sg, "nn": nn, "a": a, "b": b}).numpy()
    except (sg.ShapegradError, IndexError, ValueError, ZeroDivisionError) as error:
        return repr(error)


@pytest.mark.parametrize("source", SOURCES)
def test_cpu_matches_reference(source):
    rng, computed = np.random.default_rng(0), 0
    for name, pool in POOLS.items():
        for shape in SHAPES:
            arrays, layout = rng.choice(pool, (2, *shape)), LAYOUTS[rng.integers(len(LAYOUTS))]
            ours, theirs = (outcome(source, arrays, layout, x) for x in (sg.Cpu(), sg.Reference()))
            if isinstance(theirs, str) or theirs.dtype.kind != "f":
                np.testing.assert_array_equal(ours, theirs, f"{name} {shape}", strict=True)
            else:
                np.testing.assert_allclose(
                    ours, theirs, 2e-5, 2e-5, True, f"{name} {shape}", strict=True
                )
            computed += not isinstance(theirs, str)
    assert computed


@pytest.mark.parametrize("dtype", [sg.f32, sg.f64, sg.i64, sg.i32, sg.u8])
@pytest.mark.parametrize(
    "source",
    [
        *(f"arange({x}" for x in ("0", "5", "9, 2, -3", "2, 9, -1", "3, 200, 7", "0, 1, 2**62")),
        *(f"eye({x}" for x in ("0", "3", "2, 5", "5, 2")),
    ],
)
def test_constants_are_exact(source, dtype):
    made = eval(f"sg.{source}, dtype=dtype)").numpy()
    np.testing.assert_array_equal(made, eval(f"np.{source})").astype(made.dtype), strict=True)


@pytest.mark.parametrize("ends", [(0, 1), (-3.3, 1e-3), (5, 5), (1e30, -1e30)])
@pytest.mark.parametrize("count", [0, 1, 2, 7, 1000])
def test_linspace_is_exact(ends, count):
    assert sg.linspace(*ends, count, dtype=sg.f64).tolist() == np.linspace(*ends, count).tolist()


DRAWS = [
    *(f"sg.{f}(shape, sg.{x}, device)" for f in ("rand", "randn") for x in ("f32", "f64")),
    *(f"sg.randint({x}, shape, sg.i32, device)" for x in ("0, 1", "-3, 8", "-2**31, 2**31")),
    *(
        f"sg.randint({x}, shape, sg.i64, device)"
        for x in ("-3, 8", "5, 2**32 + 5", "-2**63, 2**62")
    ),
    *(
        f"(sg.rand((3, 7), sg.{dtype}, device) - 0.1).relu().T.multinomial({x})"
        for dtype in ("f32", "f64")
        for x in ("1", "9, True")
    ),
    "sg.rand((5, 9), device=device).multinomial(4)",
    "sg.tensor([0.0, 1e-30, 0.0, 1e30, 2.0], device=device).multinomial(3)",
]


@pytest.mark.parametrize("source", DRAWS)
def test_draws_are_numpys_own(source):
    def drawn(seed, shape, device):
        sg.seed(seed)
        names = {"sg": sg, "shape": shape, "device": device}
        return [eval(source, names).tolist() for _ in range(3)]

    for seed in (0, 7, -1, 2**100 + 3):
        for shape in [(), (0,), (7,), (32, 32), (1025,)]:
            assert drawn(seed, shape, sg.Cpu()) == drawn(seed, shape, sg.Reference())
