"""Forward mode: beside each operation, its `jvp` rule computes the tangent of its result.

A tangent is an ordinary tensor, made by ordinary operations. So it can be batched, recorded on a
tape, or have a tangent of its own in an outer `jvp`.
"""

from __future__ import annotations

import functools
import operator
import weakref
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Self

from shapegrad._core.context import Interpreter, changed, context
from shapegrad._core.primitive import Call
from shapegrad._core.status import ENABLE_GRAD, HIGHER_ORDER, NO_GRAD, UNRECORDED, GradMode
from shapegrad._core.value import Value, Variable, variable_of

if TYPE_CHECKING:
    from shapegrad._tensor.tensor import AnyTensor


class Forward(Interpreter):
    """One call of `jvp`. It has its own table of tangents, so nested calls cannot confuse theirs.
    A tangent lives as long as its tensor does."""

    def __init__(self) -> None:
        self._tangents: weakref.WeakKeyDictionary[Variable, AnyTensor] = weakref.WeakKeyDictionary()

    def __enter__(self) -> Self:
        self._outer_forwards, context.forwards = context.forwards, (*context.forwards, self)
        return super().__enter__()

    def __exit__(self, *exception: object) -> None:
        context.forwards = self._outer_forwards
        self._tangents.clear()
        super().__exit__()

    def tangent_of(self, x: object) -> AnyTensor | None:
        """The tangent of `x`, or `None` if that is zero."""
        variable = x._variable if isinstance(x, Value) else None
        return None if variable is None else self._tangents.get(variable)

    def set_tangent(self, x: Value, tangent: AnyTensor) -> None:
        self._tangents[variable_of(x)] = tangent

    def allows_replay(self) -> bool:
        return False

    def process(self, call: Call, inputs: Sequence[Any]) -> Any:
        tangents = [self.tangent_of(x) for x in inputs]
        is_constant = (
            context.grad_mode is NO_GRAD
            or call.primitive.makes_data
            or not any(call.has_gradient)
            or all(x is None for x in tangents)
        )
        if not is_constant and call.is_composite and call.decomposition:
            return call.decomposition.apply(inputs)
        with self._outside():
            result = self.outer.process(call, inputs)
        if not is_constant:
            outputs = [result] if call.is_single else result
            mode = _tangent_mode(outputs[0])
            with changed(grad_mode=mode, is_internal=True, products_in_bf16=call.uses_bf16):
                found = self._differentiate(call, inputs, outputs, tangents)
            for out, tangent in zip(
                outputs, found if isinstance(found, list) else [found], strict=False
            ):
                if tangent is not None:
                    self.set_tangent(out, tangent)
        return result

    def _outside(self) -> changed:
        return changed(interpreter=self.outer, forwards=self._outer_forwards)

    def _differentiate(
        self, call: Call, inputs: Sequence[Any], outputs: Sequence[Any], given: Sequence[Any]
    ) -> AnyTensor | list[Any] | None:
        """The tangent of the first output, or of each one that is not a residual."""
        tangents = [x if vjp else None for x, vjp in zip(given, call.vjps, strict=True)]
        if all(x is None for x in tangents):
            return None
        if call.joint_jvp is None and not any(call.jvps):
            if call.decomposition is None:
                raise NotImplementedError(f"{call.name} has neither a jvp nor a decomposition")
            parts = call.decomposition.apply(inputs)
            found = zip([parts] if call.is_single else parts, call.has_gradient, strict=False)
            return [self.tangent_of(part) if varies else None for part, varies in found]
        with self._outside():
            if call.joint_jvp is not None:
                terms = [call.joint_jvp.apply(inputs, tangents, outputs=outputs)]
                if isinstance(terms[0], list):
                    return terms[0]
            else:
                pairs = zip(call.jvps, tangents, strict=True)
                terms = [
                    x.apply(inputs, t, outputs=outputs) for x, t in pairs if x and t is not None
                ]
            shape = call.outputs[0].shape
            terms = [
                x if x.shape == shape else x.broadcast_to(shape) for x in terms if x is not None
            ]
            return functools.reduce(operator.add, terms) if terms else None


def _tangent_mode(primal: Value) -> GradMode:
    """The mode in which to compute a tangent, so that it is recorded exactly when its primal is."""
    if not primal._status.needs_grad:
        return UNRECORDED
    return HIGHER_ORDER if context.grad_mode is HIGHER_ORDER else ENABLE_GRAD


def has_tangent(x: Value) -> bool:
    is_followed = context.grad_mode is not NO_GRAD
    return is_followed and any(mode.tangent_of(x) is not None for mode in context.forwards)


def keep_tangents(
    x: Value, twin: AnyTensor, change: Callable[[AnyTensor], AnyTensor] = lambda tangent: tangent
) -> AnyTensor:
    """Gives the tangents of `x` to `twin`, which has its values under another id. Returns it."""
    for mode in context.forwards if context.grad_mode is not NO_GRAD else ():
        if (tangent := mode.tangent_of(x)) is not None:
            mode.set_tangent(twin, change(tangent))
    return twin
