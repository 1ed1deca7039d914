"""The autograd flags of a tensor, and the rule that gives those of an operation's result.

The flags are the bits of an int, so that `bind` can join its inputs' with `|` and look the result
up in a table. No other file knows the bits.
"""

from __future__ import annotations

import functools

_FLAGS = (
    "is_taped",
    "needs_grad",
    "is_data",
    "is_inference",
    "is_parameter",
    "is_constant_gradient",
    "is_remembered",
)


class Status:
    """A set of flags. Numbers, buffers, and whatever is computed from those alone have none."""

    __slots__ = (*_FLAGS, "bits", "has_origin", "is_transient")

    is_taped: bool  # its type says `OwnedTape`
    needs_grad: bool  # what `Tensor.requires_grad` reports
    is_data: bool  # it comes from a tensor that is neither a parameter nor a buffer
    is_inference: bool  # it was computed from a trainable parameter and data, and not recorded
    is_parameter: bool
    # It comes from `sg.grad` of an untraced tensor, for a function of trainable parameters.
    is_constant_gradient: bool
    # It is recorded as if it were on a tape, though its type says `NoneTape`: see `enable_grad`.
    is_remembered: bool

    def __init__(self, bits: int) -> None:
        self.bits = bits
        for position, flag in enumerate(_FLAGS):
            setattr(self, flag, bool(bits >> position & 1))
        self.has_origin = self.is_inference or self.is_constant_gradient  # see `origins.py`
        self.is_transient = self.is_taped or self.is_remembered  # a backward pass releases its node

    def __or__(self, other: Status) -> Status:
        return _ALL[self.bits | other.bits]

    @functools.cache  # noqa: B019 (there are only 128 of these, and they are never freed)
    def but(self, **flags: bool) -> Status:
        """This status with some flags changed."""
        known = (flags.get(flag, getattr(self, flag)) for flag in _FLAGS)
        return _ALL[sum(holds << position for position, holds in enumerate(known))]


_ALL = [Status(bits) for bits in range(1 << len(_FLAGS))]

PLAIN = _ALL[0]
DATA = PLAIN.but(is_data=True)
TAPED = PLAIN.but(is_taped=True)
NEEDS_GRAD = PLAIN.but(needs_grad=True)
INFERENCE = DATA.but(is_inference=True)
CONSTANT_GRADIENT = DATA.but(is_constant_gradient=True)
REMEMBERED = NEEDS_GRAD.but(is_remembered=True)


class GradMode:
    """Whether a thread records its operations, with the table of the statuses that they give.

    A mode that `remembers` also records what is computed from parameters and untraced data.
    """

    __slots__ = ("is_enabled", "outcomes", "remembers")

    def __init__(self, is_enabled: bool, implied: Status = PLAIN, remembers: bool = False) -> None:
        self.is_enabled, self.remembers = is_enabled, remembers
        # A backward pass does not repeat the warning of its forward pass.
        unions = (x if implied is PLAIN else x.but(is_constant_gradient=False) for x in _ALL)
        self.outcomes = tuple(
            self._outcome(inputs | implied, is_float) for inputs in unions for is_float in (0, 1)
        )

    def _outcome(self, inputs: Status, is_float: int) -> Status | None:
        """A result's status, from the union of the inputs'. `None` if a gradient would be lost."""
        needs_grad = bool(is_float) and inputs.needs_grad
        if not self.is_enabled:
            return DATA.but(is_taped=inputs.is_taped)
        if inputs.is_taped:
            is_lost = inputs.is_inference or (is_float and inputs.is_constant_gradient)
            return None if is_lost else TAPED.but(needs_grad=needs_grad)
        if inputs.is_data or inputs.is_inference or inputs.is_remembered:
            if needs_grad and (self.remembers or inputs.is_remembered) and not inputs.is_inference:
                return None if inputs.is_constant_gradient else REMEMBERED
            if needs_grad or (is_float and inputs.is_inference):
                return INFERENCE
            return CONSTANT_GRADIENT if is_float and inputs.is_constant_gradient else DATA
        return PLAIN.but(needs_grad=needs_grad)  # such as `w.T`, which may meet a tape later


RECORDING = GradMode(is_enabled=True)  # the default
ENABLE_GRAD = GradMode(is_enabled=True, remembers=True)
NO_GRAD = GradMode(is_enabled=False)
UNRECORDED = GradMode(is_enabled=False)  # a plain backward pass: unlike `NO_GRAD`, `jvp` goes on
HIGHER_ORDER = GradMode(is_enabled=True, implied=TAPED)  # a backward pass that records itself
