"""Single operations beside PyTorch; and large products beside NumPy too."""

import importlib
from argparse import Namespace
from collections.abc import Callable
from typing import Any

import numpy as np
from timed import OPERATIONS
from timed.basics import LARGE_PRODUCTS
from timed.operation import Operation
from timing import alternate, medians, milliseconds, processes, show

ROUND_SECONDS = 0.05


def make(library: str, threads: int, operation: Operation) -> Callable[[], Any]:
    rng, module = np.random.default_rng(0), importlib.import_module(library)
    arrays = {
        n: rng.standard_normal(s).astype(operation.dtype)
        for n, s in zip("abc", operation.shapes, strict=False)
    }
    arrays["ids"] = rng.integers(0, len(arrays["a"]), len(arrays["a"]))
    names: dict[str, Any] = arrays
    if library != "numpy":
        module.set_num_threads(threads)
        names = {name: module.tensor(array) for name, array in arrays.items()}
        names |= {"lib": module, "nn": getattr(module.nn, "functional", module.nn)}
    exec(operation.setup, names)
    if operation.layer:
        names["m"] = eval(f"nn.{operation.layer}", {"nn": module.nn})
        for parameter in names["m"].parameters():
            parameter.requires_grad = operation.has_backward
    source = operation.torch if library == "torch" and operation.torch else operation.source
    if operation.has_backward:
        return _with_backward(library, source, names)
    function: Callable[[], Any] = eval(f"lambda: {source}", names)
    return function


def _with_backward(library: str, source: str, names: dict[str, Any]) -> Callable[[], Any]:
    """The gradients of a weighted sum of the result, for each float input and parameter."""
    lib = names["lib"]
    varied = [name for name in "abc" if name in names and "f" in str(names[name].dtype)]
    inputs, function = (
        [names[x] for x in varied],
        eval(f"lambda {', '.join(varied)}: {source}", names),
    )
    if library == "torch":
        leaves = [x.requires_grad_() for x in inputs]
        leaves += names["m"].parameters() if "m" in names else []
        weights = lib.randn_like(function(*inputs))
        return lambda: lib.autograd.grad(
            (function(*inputs) * weights).sum(), leaves, allow_unused=True
        )
    weights = lib.randn_like(function(*inputs).detach())
    if not inputs:
        with_tape = lib.enable_grad()(lambda: (function() * weights).sum())
        return lambda: with_tape().trace().backward()
    return lambda: (function(*(x.trace() for x in inputs)) * weights).sum().backward()


def run(options: Namespace) -> None:
    rows = []
    with processes(("shapegrad", "torch", "numpy")) as every:
        for operation in OPERATIONS:
            if options.matching not in str(operation):
                continue
            is_large = operation in LARGE_PRODUCTS
            contenders = {k: x for k, x in every.items() if k != "numpy" or is_large}
            for library, process in contenders.items():
                process.prepare(make, library, options.threads, operation)
            rounds = alternate(contenders, options.rounds, 0.4 if is_large else ROUND_SECONDS)
            ours, *peers = medians(rounds).values()
            best = min(list(rounds.values())[1:], key=np.median)
            rows.append(
                [
                    str(operation),
                    milliseconds(rounds["shapegrad"]),
                    milliseconds(best),
                    f"{min(peers) / ours:.2f}",
                ]
            )
    show("Milliseconds an operation.", ["operation", "shapegrad", "peer", "peer / ours"], rows)
