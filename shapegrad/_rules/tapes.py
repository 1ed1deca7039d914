"""The rules for tapes that a tensor's type alone decides."""

from shapegrad._rules.errors import TapeError


def traced(op: str, on_tape: bool) -> None:
    if not on_tape:
        raise TapeError(
            f"{op}: the value was never traced, its tape is NoneTape: "
            "compute it from a traced input, as in model(x.trace())"
        )


def untraced(op: str, on_tape: bool) -> None:
    if on_tape:
        raise TapeError(
            f"{op}: the tensor is traced, and its OwnedTape would be dropped: "
            "call detach() first if that is meant"
        )
