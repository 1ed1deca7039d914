"""Trigonometric and special functions and the further activations, over their whole range."""

import math

import numpy as np
import pytest
from harness import with_gradients
from scipy import special

import shapegrad as sg
from shapegrad import nn

inf, nan = math.inf, math.nan
both_dtypes = pytest.mark.parametrize("dtype", [np.float32, np.float64])
DIGAMMA_ROOT = 1.4616321449683622


@pytest.fixture(autouse=True)
def _quiet():
    with np.errstate(all="ignore"):
        yield


def edges(dtype):
    info = np.finfo(dtype)
    sizes = [0, info.smallest_subnormal, info.tiny, 0.5, 1, 2, 3, 6, info.max, inf]
    return np.array([*sizes, *np.negative(sizes), nan], dtype)


def samples(dtype, count):
    """Any bits at all, the usual ranges, and ever closer to where a function is steep or zero."""
    rng, info = np.random.default_rng(0), np.finfo(dtype)
    any_bits = rng.integers(0, 256, count * info.bits // 8, np.uint8).view(dtype)
    spans = [rng.uniform(-limit, limit, count) for limit in (1, 3, 10, 30, 110, 750)]
    small = 2 ** -rng.uniform(0, info.nmant, count) * rng.choice([-1, 1], count)
    near = [point + small for point in (-1, 0.5, 1, DIGAMMA_ROOT, 2)]
    return np.concatenate([any_bits, *spans, *near, edges(dtype)], dtype=dtype)


def assert_within_ulps(actual, exact, limit, floor=0):
    """Infinities and NaN must be the same. The unit is that of `floor`, where that is larger."""
    rounded = exact.astype(actual.dtype)
    finite = np.isfinite(rounded)
    np.testing.assert_array_equal(actual[~finite], rounded[~finite])
    size = np.fmin(np.fmax(np.abs(rounded), floor), np.finfo(actual.dtype).max / 2)
    ulps = np.abs(actual - exact) / np.spacing(size.astype(actual.dtype))
    assert ulps[finite].max() <= limit


def value_and_slopes(every_way, f, *arrays):
    return every_way(with_gradients(f), np.ones_like(arrays[0]), *arrays)


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def softplus(x):
    return np.logaddexp(x, 0)


def elu(x, alpha):
    return np.where(x > 0, x, alpha * np.expm1(x))


def mish_slope(x):
    x = np.clip(x, -2000, 2000)
    return np.tanh(softplus(x)) + x * sigmoid(x) / np.cosh(softplus(x)) ** 2


SCALE, ALPHA = map(np.longdouble, ("1.05070098735548049342", "1.67326324235437728482"))

# Each function and its derivative, for `np.longdouble`.
ELEMENTARY = {
    "tan": (np.tan, lambda x: np.cos(x) ** -2),
    "asin": (np.arcsin, lambda x: 1 / np.sqrt((1 - x) * (1 + x))),
    "acos": (np.arccos, lambda x: -1 / np.sqrt((1 - x) * (1 + x))),
    "atan": (np.arctan, lambda x: 1 / (1 + x * x)),
    "sinh": (np.sinh, np.cosh),
    "cosh": (np.cosh, np.sinh),
    "asinh": (np.arcsinh, lambda x: 1 / np.hypot(x, 1)),
    "acosh": (np.arccosh, lambda x: 1 / (np.sqrt(x - 1) * np.sqrt(x + 1))),
    "atanh": (np.arctanh, lambda x: 1 / ((1 - x) * (1 + x))),
    "log10": (np.log10, lambda x: 1 / (x * np.log(np.longdouble(10)))),
    "logit": (special.logit, lambda x: np.where((x < 0) | (x > 1), nan, 1 / (x * (1 - x)))),
    "elu": (lambda x: elu(x, 1), lambda x: np.exp(np.minimum(x, 0))),
    "selu": (
        lambda x: SCALE * elu(x, ALPHA),
        lambda x: SCALE * np.where(x > 0, 1, ALPHA * np.exp(x)),
    ),
    "mish": (lambda x: np.maximum(x, -2000) * np.tanh(softplus(x)), mish_slope),
    "log_sigmoid": (lambda x: -softplus(-x), lambda x: sigmoid(-x)),
    "relu6": (lambda x: np.clip(x, 0, 6), lambda x: np.where((x <= 0) | (x >= 6), 0, 1)),
    "hardsigmoid": (lambda x: np.clip(x + 3, 0, 6) / 6, lambda x: (abs(x) < 3) / 6),
    "hardswish": (
        lambda x: np.maximum(x, -3) * (np.clip(x + 3, 0, 6) / 6),
        lambda x: np.where(x <= -3, 0, np.where(x >= 3, 1, x / 3 + 0.5)),
    ),
}


@both_dtypes
@pytest.mark.parametrize("name", ELEMENTARY)
def test_elementary_functions_and_their_slopes(name, dtype, every_way):
    x, tiny = samples(dtype, 500), np.finfo(dtype).tiny
    exact, exact_slope = (f(x.astype(np.longdouble)) for f in ELEMENTARY[name])
    # Mish multiplies a gate that may be subnormal. Its slope, and that of hardswish, is a sum that
    # passes through zero. A slope that is subnormal may be lost.
    floor = 1000 * tiny if name == "mish" else 0
    slope_floor = 0.5 if name in ("mish", "hardswish") else tiny / np.finfo(dtype).eps
    for value, slope in value_and_slopes(every_way, getattr(sg, name), x):
        assert_within_ulps(value, exact, 5, floor)
        assert_within_ulps(slope, exact_slope, 8, slope_floor)


def trigamma(x):
    return sg.jvp(sg.digamma, (x,), (sg.ones_like(x),))[1]


# SciPy's own reflections lose their digits beside a pole.


def scipy_digamma(x):
    reflected = special.digamma(1 - x) - np.pi / np.tan(np.pi * (x - np.rint(x)))
    return np.where((x < -0.25) & (x != np.rint(x)), reflected, special.digamma(x))


def scipy_trigamma(x):
    reflected = (np.pi / np.sin(np.pi * (x - np.rint(x)))) ** 2 - special.polygamma(1, 1 + abs(x))
    return np.where(x < 0, reflected, special.polygamma(1, abs(x)))


SPECIAL = {
    "erfc": (sg.erfc, special.erfc),
    "erfinv": (sg.erfinv, special.erfinv),
    "lgamma": (sg.lgamma, lambda x: np.where(np.isinf(x), inf, special.gammaln(x))),
    "digamma": (sg.digamma, scipy_digamma),
    "trigamma": (trigamma, scipy_trigamma),
}


def reflection_floor(name, x):
    """For x < 0 these two are differences, which keep the error of their terms near a root."""
    terms = {"lgamma": np.log1p(abs(x)) * abs(x) + 1, "digamma": np.log1p(abs(x)) + 1}
    return np.where(x < 0, terms.get(name, 0), 0)


@pytest.mark.parametrize("name", SPECIAL)
def test_special_functions_in_f32(name, every_way):
    (ours, theirs), x = SPECIAL[name], samples(np.float32, 500)
    exact = theirs(x.astype(float))
    for (value,) in every_way(lambda x: [ours(x)], x):
        assert_within_ulps(value, exact, 7, reflection_floor(name, x))


@pytest.mark.parametrize("name", SPECIAL)
def test_special_functions_in_f64(name, every_way):
    """SciPy's own errors reach hundreds of ulps, so the next test has the precise bound."""
    (ours, theirs), x = SPECIAL[name], samples(np.float64, 200)
    x = x[~((abs(x) < 1e-300) & (x != 0))]
    floor = np.fmax(reflection_floor(name, x), 1e-2 if "gamma" in name else 1e-290)
    for (value,) in every_way(lambda x: [ours(x)], x):
        assert_within_ulps(value, theirs(x), 1000, floor)


@pytest.mark.torch  # which brings mpmath
@pytest.mark.parametrize("name", SPECIAL)
def test_special_functions_in_f64_to_the_last_digits(name, isa):
    import mpmath

    def exact_trigamma(x):
        if x > 0:
            return mpmath.psi(1, x)
        return (mpmath.pi / mpmath.sinpi(x)) ** 2 - mpmath.psi(1, 1 - x)

    others = {"lgamma": lambda x: mpmath.loggamma(x).real, "trigamma": exact_trigamma}
    (ours, theirs), precise = SPECIAL[name], others.get(name) or getattr(mpmath, name)
    x = samples(np.float64, 60)
    x = x[np.isfinite(theirs(x)) & (abs(x) < (30 if name == "erfc" else 1e15))]
    with mpmath.workdps(30):
        exact = np.array([np.longdouble(str(precise(mpmath.mpf(v)))) for v in x.tolist()])
    for device in (sg.Cpu(), sg.Reference()):
        value = ours(sg.tensor(x, device=device)).numpy()
        assert_within_ulps(value, exact, 7, reflection_floor(name, x))


@both_dtypes
def test_the_slopes_of_the_error_functions(dtype, every_way):
    x = np.linspace(-4, 4, 41, dtype=dtype)
    bell = 2 / math.sqrt(math.pi) * np.exp(-(x.astype(float) ** 2))
    for _, slope in value_and_slopes(every_way, sg.erfc, x):
        assert_within_ulps(slope, -bell, 16)
    for _, slope in value_and_slopes(every_way, sg.erfinv, np.array([-1, 0, 1, 2], dtype)):
        np.testing.assert_allclose(slope, [inf, math.sqrt(math.pi) / 2, inf, nan], rtol=1e-7)


def test_digamma_has_derivatives_of_every_order(device):
    points = np.array([-7.75, -2.5, -0.3, 1e-3, 0.7, 5, 1e4])
    x = sg.tensor(points, device=device).trace()
    derivative = x.digamma()
    for order in range(1, 7):
        derivative = sg.gradient(derivative, x, create_graph=True)
        steps = sum((points + k) ** -(order + 1.0) for k in range(8)) * math.factorial(order)
        expected = special.polygamma(order, points + 8) - (-1) ** order * steps
        np.testing.assert_allclose(derivative.detach().numpy(), expected, rtol=1e-10)


def test_the_poles_of_the_gamma_function(every_way):
    def derivatives(x):
        x = x.trace()
        found = [x.lgamma()]
        for _ in range(3):
            found.append(sg.gradient(found[-1], x, create_graph=True))
        return found

    expected = [[inf] * 4, [-inf, inf, nan, nan], [inf] * 4, [-inf, -inf, nan, nan]]
    for found in every_way(derivatives, np.array([0, -0.0, -1, -1e20])):
        np.testing.assert_array_equal(found, expected)


@both_dtypes
def test_exact_values(dtype, every_way):
    odd = sg.tan, sg.asin, sg.atan, sg.sinh, sg.asinh, sg.atanh, sg.elu, sg.mish
    for found in every_way(lambda x: [f(x) for f in odd], np.array([0, -0.0], dtype)):
        assert str(np.array(found).tolist()) == str([[0.0, -0.0]] * len(odd))

    def ones(x):
        return (x + 1).lgamma(), (x + 2).lgamma(), (x + 1).acos(), x.erfc() - x.cosh(), x.erfinv()

    for found in every_way(ones, np.zeros((), dtype)):
        assert not np.any(found)


@both_dtypes
def test_log10_of_a_power_of_ten_is_whole(dtype, isa):
    powers = [float(f"1e{k}") for k in range(-37, 38)]
    assert sg.tensor(np.array(powers, dtype)).log10().tolist() == list(range(-37, 38))


def pairs(dtype):
    x = samples(dtype, 300)
    rng = np.random.default_rng(1)
    a, b = (grid.ravel() for grid in np.meshgrid(edges(dtype), edges(dtype)))
    similar = x * rng.uniform(-2, 2, x.size)
    return np.r_[a, x, x], np.concatenate([b, rng.permutation(x), similar], dtype=dtype)


BINARY = {
    "atan2": np.arctan2,
    "hypot": np.hypot,
    "copysign": np.copysign,
    "logaddexp": np.logaddexp,
    "xlogy": lambda a, b: np.where((a == 0) & (b == b), 0, a * np.log(b)),
}


@both_dtypes
@pytest.mark.parametrize("name", BINARY)
def test_binary_functions(name, dtype, every_way):
    a, b = pairs(dtype)
    exact = BINARY[name](a.astype(np.longdouble), b.astype(np.longdouble))
    for (value,) in every_way(lambda a, b: [getattr(sg, name)(a, b)], a, b):
        assert_within_ulps(value, exact, 4, 0.5 if name == "logaddexp" else 0)
        if name in ("atan2", "copysign"):
            assert np.all((np.signbit(value) == np.signbit(exact)) | np.isnan(exact))


@both_dtypes
def test_slopes_do_not_overflow(dtype, every_way):
    info = np.finfo(dtype)
    sizes = np.array([info.tiny, 1, info.max / 8], dtype)
    for _, *slopes in value_and_slopes(every_way, sg.atan2, 3 * sizes, 4 * sizes):
        np.testing.assert_allclose(slopes * sizes, [[0.16] * 3, [-0.12] * 3], rtol=1e-5)
    sizes = np.array([info.smallest_subnormal, 1, info.max / 4], dtype)
    for _, *slopes in value_and_slopes(every_way, sg.hypot, 3 * sizes, -4 * sizes):
        np.testing.assert_allclose(slopes, [[0.6] * 3, [-0.8] * 3], rtol=1e-6)
    a, b = np.array([[info.max, info.max, inf], [info.max, -info.max, 0]], dtype)
    for _, *slopes in value_and_slopes(every_way, sg.logaddexp, a, b):
        np.testing.assert_array_equal(slopes, [[0.5, 1, 1], [0.5, 0, 0]])


@pytest.mark.parametrize(
    ("f", "a", "b", "expected"),
    [
        (sg.hypot, 0, 0, [0, 0, 0]),
        (sg.hypot, -inf, 2, [inf, -1, 0]),
        (sg.atan2, 0, 0, [0, 0, 0]),
        (sg.atan2, 1, inf, [0, 0, 0]),
        (sg.logaddexp, -inf, -inf, [-inf, 0, 0]),
        (sg.logaddexp, -inf, 2, [2, 0, 1]),
        (sg.xlogy, 0, 0, [0, 0, 0]),
        (sg.xlogy, 2, 0, [-inf, -inf, inf]),
        (sg.xlogy, 0, nan, [nan, nan, nan]),
        (sg.copysign, 0, -1, [0, 0, 0]),
        (sg.copysign, 2, -0.0, [-2, -1, 0]),
    ],
)
def test_values_and_slopes_at_the_edges(f, a, b, expected, every_way):
    for found in value_and_slopes(every_way, f, np.array(a, float), np.array(b, float)):
        np.testing.assert_allclose(found, expected, atol=1e-300)


def test_the_mixed_derivative_of_xlogy_where_its_factor_is_zero(device):
    hessian = sg.hessian(lambda x: sg.xlogy(x[0], x[1]))(sg.tensor([0.0, 4], device=device))
    assert hessian.tolist() == [[0, 0.25], [0.25, 0]]


def test_logit_clips_with_eps(every_way):
    x = np.array([-inf, 0.1, 0.25, 0.75, 1, nan])
    for value, slope in value_and_slopes(every_way, lambda x: x.logit(0.25), x):
        np.testing.assert_allclose(value / math.log(3), [-1, -1, -1, 1, 1, nan])
        np.testing.assert_allclose(slope, [0, 0, 16 / 3, 16 / 3, 0, nan])


def test_lerp_reaches_both_ends_exactly(every_way):
    start, end = np.array([[1e8, 0.1], [0.1, 1e8]], np.float32)
    for found in every_way(lambda a, b: [a.lerp(b, 0), a.lerp(end=b, weight=1)], start, end):
        np.testing.assert_array_equal(found, [start, end])


@pytest.mark.parametrize("beta", [0.5, 4, -2])
def test_softplus_with_beta_and_threshold(beta, every_way):
    x = np.array([-inf, -3e38, -30, -1, 0, 1, 30, 3e38, inf, nan], np.float32)
    scaled = x.astype(float) * beta
    for threshold in (None, 1):
        is_linear = scaled > (threshold or inf)
        f = nn.Softplus(beta, threshold)
        for value, slope in value_and_slopes(every_way, f, x):
            assert_within_ulps(value, np.where(is_linear, x, softplus(scaled) / beta), 4)
            assert_within_ulps(slope, np.where(is_linear, 1, sigmoid(scaled)), 4)


@pytest.mark.parametrize(
    ("source", "error", "message"),
    [
        ("x.glu(0)", sg.ShapeError, r"glu: axis 0 of \(3, 4\) has the odd size 3"),
        ("x.glu(2)", sg.ShapeError, "glu: axis 2"),
        ("x.logit(0.6)", ValueError, "logit: eps must be from 0 to 0.5"),
        ("ints.logit(0.1)", sg.DTypeError, "logit: needs a Float tensor"),
        ("x.softplus(0)", ValueError, "softplus: beta divides the result"),
        ("x.softplus(x)", sg.DTypeError, "softplus: beta must be a number"),
        ("ints.softplus(2)", sg.DTypeError, "softplus: needs a Float tensor"),
        ("x.elu(x)", sg.DTypeError, "elu: alpha must be a number"),
        ("sg.hypot(3, 4)", sg.DTypeError, "hypot: at least one operand must be a tensor"),
        ("sg.atan2(ints, 4)", sg.DTypeError, "atan2: needs a Float tensor"),
        ("x.lerp(x, x.T)", sg.ShapeError, "lerp: shapes do not broadcast"),
        ("x.lerp(x, ints)", sg.DTypeError, "lerp: dtypes differ"),
    ],
)
def test_errors(source, error, message):
    with pytest.raises(error, match=f"^{message}"):
        eval(source, {"sg": sg, "x": sg.zeros((3, 4)), "ints": sg.arange(4)})


@pytest.mark.parametrize(("axis", "shape"), [(0, (1, 0, 6)), (1, (2, 0, 6)), (-1, (2, 0, 3))])
def test_glu_halves_its_axis(axis, shape, device):
    out = sg.zeros((2, 0, 6), device=device).glu(axis)
    assert out.shape == out.numpy().shape == shape
