"""How the derivative rules of real operations serve complex numbers too.

The gradient of a real loss for `z = x + iy` is `dL/dx + i dL/dy`, as in PyTorch. So a holomorphic
operation multiplies the gradient by the conjugate of its slope. A rule with real coefficients gives
just that when it is applied to the conjugates of what it saved.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from shapegrad._backends.backend import Kernel
from shapegrad._core.batching import leading
from shapegrad._core.bind import bind
from shapegrad._core.numbers import COMPLEX_TYPES
from shapegrad._core.primitive import BoundRule, Call, Primitive, linear
from shapegrad._core.spec import TensorSpec
from shapegrad._core.value import Value
from shapegrad._rules import dtypes
from shapegrad._types.annotations import AnyTensor


@dataclass(eq=False)
class Holomorphic(Primitive):
    """An operation whose `vjp` is written for real numbers, and whose `infer` may take complex
    ones too."""

    def input_vjp(self, call: Call, position: int) -> BoundRule | None:
        return for_complex(super().input_vjp(call, position), call, position)


def for_complex(vjp: BoundRule | None, call: Call, position: int) -> BoundRule | None:
    if vjp is None or not call.outputs[0].is_complex:
        return vjp
    rule, is_real = vjp.rule, not call.inputs[position].is_complex

    def conjugated(g: AnyTensor, *saved: Any) -> Any:
        gradient = rule(g, *map(conjugate, saved))
        return real_part(gradient) if is_real else gradient

    return vjp._replace(rule=conjugated)


def promoted(op: str, a: TensorSpec, b: TensorSpec) -> tuple[TensorSpec, TensorSpec]:
    """A `Float` tensor beside a complex operand counts as complex, at its own precision."""
    real, other = (b, a) if a.is_complex else (a, b)
    if real.is_number or not issubclass(real.dtype, dtypes.Float):
        return a, b
    if not other.is_number and other.dtype in dtypes.CONCRETE and real.dtype in dtypes.CONCRETE:
        is_as_precise = dtypes.real_of(other.dtype) is real.dtype
        if not is_as_precise:
            return a, b  # so that the error about their dtypes names the original ones
    lifted = real.with_dtype(dtypes.complex_of(real.dtype))
    return (a, lifted) if a.is_complex else (lifted, b)


CONJ: Primitive = Primitive(
    "conj",
    lambda op, x: x,
    Kernel("conj", lambda xp, x: xp.conjugate(x)),
    [lambda g: bind(CONJ, g)],
    jvp=linear,
    batch=leading,
)
REAL = Primitive(
    "real",
    lambda op, x: x.with_dtype(dtypes.real_of(x.dtype)),
    Kernel("real", lambda xp, x: x.real, is_quiet=True),
    [lambda g, spec: g.astype(spec.dtype)],
    jvp=linear,
    batch=leading,
    is_view=True,
)


def conjugate(x: Any) -> Any:
    """The conjugate of a tensor, a number or a tuple of them. What is not complex is unchanged."""
    if isinstance(x, Value):
        return bind(CONJ, x) if x._spec.is_complex else x
    if type(x) is tuple:
        return tuple(map(conjugate, x))
    return x.conjugate() if isinstance(x, COMPLEX_TYPES) else x


def real_part(x: AnyTensor) -> AnyTensor:
    return bind(REAL, x) if x._spec.is_complex else x
