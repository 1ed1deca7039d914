"""Trigonometric and special functions, and the further activations."""

from timed.operation import SQUARE, Operation

OPERATIONS = [
    *(
        Operation(f"a.{name}()", SQUARE, f"nn.{name.replace('_', '')}(a)", has_backward=True)
        for name in ("elu", "mish", "glu", "hardswish", "log_sigmoid")
    ),
    *(
        Operation(f"a.{name}(b)", SQUARE * 2, has_backward=True)
        for name in ("atan2", "hypot", "logaddexp")
    ),
    Operation("a.lgamma()", SQUARE, setup="a = abs(a) * 5", has_backward=True),
    Operation("a.erfinv()", SQUARE, setup="a = a.tanh()"),
    Operation("a.lerp(b, 0.1)", SQUARE * 2),
    Operation("a * (b > 0)", SQUARE * 2),
]
