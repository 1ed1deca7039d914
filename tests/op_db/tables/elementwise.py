import math
import operator

import shapegrad as sg

_SAME_NAME = """
    abs acos acosh angle asin asinh atan atan2 atanh ceil complex conj copysign cos cosh digamma eq
    erf erfc erfinv exp exp2 expm1 floor hypot isclose isfinite isinf isnan lerp lgamma log
    log10 log1p log2 logaddexp logit masked_fill maximum minimum nan_to_num ne reciprocal round
    rsqrt sigmoid sign sin sinh sqrt square tan tanh trunc xlogy allclose
"""
_ACTIVATIONS = (
    "elu gelu glu hardsigmoid hardswish leaky_relu mish prelu relu relu6 selu silu softplus"
)


def _scaled(x, alpha):
    return x if alpha == 1 else x * alpha


def _truth(x):
    return x.astype(sg.bool_)


def _round(x, decimals):
    return (x * 10.0**decimals).round() / 10.0**decimals


DIRECT = {
    **{name: getattr(sg, name) for name in _SAME_NAME.split()},
    **{f"nn.functional.{name}": getattr(sg, name) for name in _ACTIVATIONS.split()},
    "nn.functional.logsigmoid": sg.log_sigmoid,
    "add": lambda a, b, alpha=1: a + _scaled(b, alpha),
    "sub": lambda a, b, alpha=1: a - _scaled(b, alpha),
    "rsub": lambda a, b, alpha=1: b - _scaled(a, alpha),
    "mul": operator.mul,
    "div.no_rounding_mode": operator.truediv,
    "true_divide": operator.truediv,
    "div.floor_rounding": lambda a, b, rounding_mode: a // b,
    "floor_divide": operator.floordiv,
    "remainder": operator.mod,
    "pow": operator.pow,
    "neg": operator.neg,
    "positive": operator.pos,
    "ge": operator.ge,
    "gt": operator.gt,
    "le": operator.le,
    "lt": operator.lt,
    "bitwise_and": operator.and_,
    "bitwise_or": operator.or_,
    "bitwise_xor": operator.xor,
    "bitwise_not": operator.invert,
    "bitwise_left_shift": operator.lshift,
    "bitwise_right_shift": operator.rshift,
    "__radd__": sg.Tensor.__radd__,
    "__rsub__": sg.Tensor.__rsub__,
    "__rmul__": sg.Tensor.__rmul__,
    "__rdiv__": sg.Tensor.__rtruediv__,
    "__rmod__": sg.Tensor.__rmod__,
    "__rpow__": sg.Tensor.__rpow__,
    "__rand__": sg.Tensor.__rand__,
    "__ror__": sg.Tensor.__ror__,
    "__rxor__": sg.Tensor.__rxor__,
    "max.binary": sg.maximum,
    "min.binary": sg.minimum,
    "clamp": sg.clip,
    "clamp_min": sg.clip,
    "clamp_max": lambda x, bound: x.clip(max=bound),
    "nn.functional.hardtanh": lambda x, min_val=-1, max_val=1: x.clip(min_val, max_val),
    "where": lambda a, condition, b: sg.where(condition, a, b),
    "real": lambda z: z.real,
    "imag": lambda z: z.imag,
    "conj_physical": sg.conj,
}

COMPOSED = {
    "addcmul": lambda x, a, b, value=1: x + a * b * value,
    "addcdiv": lambda x, a, b, value=1: x + a / b * value,
    "div.trunc_rounding": lambda a, b, rounding_mode: (a / b).trunc(),
    "fmod": lambda a, b: a - (a / b).trunc() * b,
    "frac": lambda x: x - x.trunc(),
    "ldexp": lambda a, b: a * b.exp2(),
    "logaddexp2": lambda a, b: sg.logaddexp(a * math.log(2), b * math.log(2)) / math.log(2),
    "deg2rad": lambda x: x * (math.pi / 180),
    "rad2deg": lambda x: x * (180 / math.pi),
    "sinc": lambda x: sg.where(x == 0, 1, (x * math.pi).sin() / (x * math.pi)),
    "round.decimals_0": _round,
    "round.decimals_3": _round,
    "round.decimals_neg_3": _round,
    "fmax": lambda a, b: sg.where((a >= b) | b.isnan(), a, b),
    "fmin": lambda a, b: sg.where((a <= b) | b.isnan(), a, b),
    "heaviside": lambda x, at_zero: sg.where(x == 0, at_zero, (x > 0).astype(x.dtype)),
    "signbit": lambda x: sg.copysign(sg.ones_like(x), x) < 0,
    "isposinf": lambda x: x.isinf() & (x > 0),
    "isneginf": lambda x: x.isinf() & (x < 0),
    "equal": lambda a, b: a.shape == b.shape and (a == b).all().item(),
    "logical_and": lambda a, b: _truth(a) & _truth(b),
    "logical_or": lambda a, b: _truth(a) | _truth(b),
    "logical_xor": lambda a, b: _truth(a) ^ _truth(b),
    "logical_not": lambda x: ~_truth(x),
    "polar": lambda radius, angle: sg.complex(radius * angle.cos(), radius * angle.sin()),
    "view_as_real": lambda z: sg.stack([z.real, z.imag], -1),
    "view_as_complex": lambda x: sg.complex(x[..., 0], x[..., 1]),
    "special.ndtr": lambda x: (x * -math.sqrt(0.5)).erfc() / 2,
    "special.ndtri": lambda p: (2 * p - 1).erfinv() * math.sqrt(2),
    "special.entr": lambda x: sg.where(x < 0, -math.inf, -sg.xlogy(x, x)),
    "special.xlog1py": lambda x, y: sg.xlogy(x, 1 + y),
    "nn.functional.celu": lambda x, alpha=1.0: (x / alpha).elu() * alpha,
    "nn.functional.softsign": lambda x: x / (1 + x.abs()),
    "nn.functional.tanhshrink": lambda x: x - x.tanh(),
    "nn.functional.softshrink": lambda x, lambd=0.5: x - x.clip(-lambd, lambd),
    "nn.functional.hardshrink": lambda x, lambd=0.5: x.masked_fill(x.abs() <= lambd, 0),
    "nn.functional.threshold": lambda x, threshold, value: x.masked_fill(x <= threshold, value),
}
