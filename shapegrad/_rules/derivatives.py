"""What `grad` and its relatives refuse, in the words that the run time and the checkers share."""

from shapegrad._rules.errors import DTypeError


def not_a_tensor(op: str, kind: str) -> DTypeError:
    return DTypeError(f"{op}: expected a tensor, got {kind}: make one with sg.tensor()")


def unexpected_module(op: str, path: str) -> DTypeError:
    return DTypeError(
        f"{op}: {path} is a module: pass dict(model.named_parameters()), and compute with "
        "nn.with_parameters(model, those)"
    )


def missing_pair(op: str, kind: str) -> DTypeError:
    return DTypeError(
        f"{op}: with has_aux=True the function must return a pair, (loss, aux), got {kind}"
    )


def unexpected_pair(op: str) -> DTypeError:
    return DTypeError(f"{op}: the function's result is a pair: pass has_aux=True")


def not_a_tuple(name: str, kind: str) -> DTypeError:
    return DTypeError(
        f"jvp: {name} must be a tuple, with an entry for each argument, got {kind}: write "
        "jvp(f, (x,), (v,))"
    )
