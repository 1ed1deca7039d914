"""Training under `sg.matmul_precision(sg.bf16)`, beside `f32` and beside PyTorch's autocast."""

import contextlib
import importlib
from argparse import Namespace
from typing import Any

import environment
import modes
import numpy as np
import targets
from contenders import BF16_CONTENDERS
from timed.operation import Operation
from timing import alternate, medians, milliseconds, processes, show
from training import OURS, ROUND_SECONDS, start
from workloads import WORKLOADS, Array

DEFAULT_WORKLOADS = [
    name + odd for name in ("gpt", "llama", "large", "resnet", "unet") for odd in ("", "-odd")
]
LOSS_TOLERANCE = 1e-2

CHECKED = [
    Operation("a @ b", [(512, 1024), (1024, 512)]),
    Operation("a @ b", [(509, 1021), (1021, 251)]),
    Operation("nn.conv2d(a, b, None, 1, 1)", [(8, 64, 28, 28), (64, 64, 3, 3)]),
    Operation("nn.conv2d(a, b, None, 2, 1)", [(7, 61, 29, 29), (67, 61, 3, 3)]),
    *(
        Operation(
            "nn.attention(a, b, c, causal=True)",
            [shape] * 3,
            "nn.scaled_dot_product_attention(a, b, c, is_causal=True)",
        )
        for shape in ((4, 6, 256, 64), (3, 7, 251, 53))
    ),
]


def _evaluate(name: str, threads: int, operation: Operation, dtype: str) -> list[Array]:
    """The result, and each operand's gradient for a random upstream gradient, widened to `f64`.

    With `float32` operands it computes in `bf16`. With `float64` ones it is the reference.
    """
    library, rng = importlib.import_module(name), np.random.default_rng(0)
    library.set_num_threads(threads)

    def draw(shape: tuple[int, ...]) -> Any:
        return library.tensor(rng.standard_normal(shape, np.float32).astype(dtype))

    if name == "torch":
        operands = [draw(shape).requires_grad_() for shape in operation.shapes]
        names = dict(zip("abc", operands, strict=False), nn=library.nn.functional)
        is_reference = dtype == "float64"
        with (
            contextlib.nullcontext() if is_reference else library.autocast("cpu", library.bfloat16)
        ):
            result = eval(operation.torch or operation.source, names)
        grads = library.autograd.grad((result * draw(result.shape)).sum(), operands)
        return [x.detach().double().numpy() for x in (result, *grads)]
    operands = [draw(shape).trace() for shape in operation.shapes]
    with library.matmul_precision(library.bf16):
        result = eval(operation.source, dict(zip("abc", operands, strict=False), nn=library.nn))
        grads = (result * draw(result.shape)).sum().backward()
        return [x.detach().numpy().astype(float) for x in (result, *(grads[x] for x in operands))]


def errors(options: Namespace) -> None:
    rows = []
    with processes(("shapegrad", "torch")) as both:
        for operation in CHECKED:
            exact = both["torch"].call(_evaluate, "torch", options.threads, operation, "float64")
            row = [str(operation)]
            for name, process in both.items():
                found = process.call(_evaluate, name, options.threads, operation, "float32")
                forward, *backward = (
                    np.linalg.norm(x - y) / np.linalg.norm(y)
                    for x, y in zip(found, exact, strict=True)
                )
                row += [f"{forward:.1e}", f"{max(backward):.1e}"]
            rows.append(row)
    show(
        "The error in bf16 against f64, on standard normal operands: the norm of the difference "
        "over the norm of the exact value. Of the gradients, the worst is given.",
        ["operation", "shapegrad", "its gradients", "PyTorch, autocast", "its gradients"],
        rows,
    )


def steps(options: Namespace) -> None:
    if not environment.has_bf16():
        print("\nSteps in bf16 are not timed, because avx512_bf16 is missing or not in use.")
        return
    times, ratios, rounds = [], [], {}
    with processes([*OURS, *BF16_CONTENDERS]) as every:
        for workload in map(WORKLOADS.__getitem__, options.workloads or DEFAULT_WORKLOADS):
            contenders = modes.applicable(every, workload.model)
            start(contenders, options.threads, workload, LOSS_TOLERANCE)
            rounds = alternate(contenders, options.rounds, ROUND_SECONDS)
            mode = modes.keep_faster(rounds, "PyTorch, autocast")
            times.append([workload.name, *map(milliseconds, rounds.values()), mode])
            eager, compiled, eager_bf16, compiled_bf16, torch = medians(rounds).values()
            ratios.append(
                [
                    workload.name,
                    targets.at_least(eager / eager_bf16, targets.BF16_OVER_F32),
                    targets.at_least(compiled / compiled_bf16, targets.BF16_OVER_F32),
                    targets.at_least(torch / eager_bf16, targets.BF16_OVER_AUTOCAST),
                    targets.at_least(torch / compiled_bf16, targets.BF16_OVER_AUTOCAST),
                ]
            )
    show(
        f"Milliseconds a step. The first ten losses were within {LOSS_TOLERANCE:.0%} of f32's.",
        ["workload", *rounds, "PyTorch's mode"],
        times,
    )
    show(
        "Another time over ours in bf16, with its target.",
        ["workload", "f32 / eager", "f32 / compiled", "autocast / eager", "autocast / compiled"],
        ratios,
    )


def run(options: Namespace) -> None:
    errors(options)
    steps(options)
