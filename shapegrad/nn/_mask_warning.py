"""The warning for a `Float` attention mask that was meant as a `Bool` one."""

from shapegrad._backends.backend import Kernel
from shapegrad._core.batching import leading
from shapegrad._core.bind import bind
from shapegrad._core.context import context
from shapegrad._core.memory import no_outputs, to_host
from shapegrad._core.primitive import Call, Primitive
from shapegrad._rules.errors import warn
from shapegrad._tensor.tensor import AnyTensor

_IS_BINARY = Kernel("is_binary", lambda xp, x: xp.all((x == 0) | (x == 1)))


def _check(call: Call, tensors: tuple[AnyTensor]) -> None:
    (mask,) = tensors
    # Nearly every right mask fails the first test, which is one quick pass.
    if (
        mask.size
        and to_host(mask.min()) == 0
        and to_host(mask.max()) == 1
        and call.backend.run(_IS_BINARY, mask._array)
    ):
        warn(
            f"{call.name}: the mask is a Float tensor of zeros and ones, so it is added to the "
            "scores, and hides nothing. Pass a Bool one in which True means attend, such as "
            "`mask == 1`, or in place of sg.tri(n) pass causal=True"
        )


# It has no outputs, so it reads values only where there are some: not under abstract evaluation,
# and in a compiled function once for each capture.
_CHECK = Primitive("check_mask", no_outputs, batch=leading, decompose=_check)


def warn_of_float_mask(op: str, mask: AnyTensor | None) -> None:
    """A learnt bias may hold any values, so it is not read."""
    if mask is None or not mask._spec.is_float or context.is_replay:
        return
    if not (mask._status.needs_grad or mask._status.is_parameter or mask._status.is_inference):
        bind(_CHECK, mask, name=op)
