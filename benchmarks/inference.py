"""Forward passes of well-known models, with random weights, beside PyTorch and ONNX Runtime."""

import importlib
import logging
import sys
import tempfile
import warnings
from argparse import Namespace
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeAlias

import modes
import numpy as np
import targets
from architectures import Encoder, Gpt, MobileNetV2, Model, ResNet18, is_convolutional
from contenders import shapegrad_model, torch_model
from timing import Processes, alternate, medians, milliseconds, processes, show
from workloads import Array, Workload

Forward: TypeAlias = Callable[[], Any]

INFERENCES: list[Workload[Model]] = [
    Workload("ResNet-18, 1 image", ResNet18(224, 1000), batch=1),
    Workload("ResNet-18, 16 images", ResNet18(224, 1000), batch=16),
    Workload("MobileNetV2, 1 image", MobileNetV2(224, 1000), batch=1),
    Workload("MobileNetV2, 16 images", MobileNetV2(224, 1000), batch=16),
    Workload("MiniLM, 1 text of 32 tokens", Encoder(6, 12, 384, 32, 30522, 384), batch=1),
    Workload("MiniLM, 16 texts of 128 tokens", Encoder(6, 12, 384, 128, 30522, 384), batch=16),
    Workload("GPT-2, 16 tokens", Gpt(12, 12, 768, 16, 50257), batch=1),
    Workload("GPT-2, 256 tokens", Gpt(12, 12, 768, 256, 50257), batch=1),
]
NAMES = [
    "shapegrad",
    "sg.compile",
    "PyTorch",
    "PyTorch" + modes.CHANNELS_LAST,
    "ONNX Runtime",
    "ONNX Runtime" + modes.FUSED_ATTENTION,
]
ROUND_SECONDS = 0.25
TOLERANCE = 1e-4  # of any output, as a share of the largest


def _example(workload: Workload[Model]) -> Array:
    return workload.batches(1)[0][0]


def _save_weights(workload: Workload[Model], path: Path) -> None:
    """BatchNorm gets the statistics of a batch. With its initial ones the activations would fade
    away, and the outputs would agree whatever the convolutions computed."""
    import shapegrad as sg

    module = shapegrad_model(workload.model)
    if is_convolutional(workload.model):
        for layer in module.modules():
            if isinstance(layer, sg.nn.BatchNorm2d):
                layer.momentum = 1.0
        module(sg.tensor(_example(workload.with_batch(4))))
    np.savez(path, **{name: x.numpy() for name, x in module.state_dict().items()})


def _shapegrad(is_compiled: bool, threads: int, workload: Workload[Model], path: Path) -> Forward:
    import shapegrad as sg

    sg.set_num_threads(threads)
    module, x = shapegrad_model(workload.model), sg.tensor(_example(workload))
    with np.load(path) as weights:
        module.load_state_dict(dict(weights))
    module.eval().freeze()

    def forward(x: Any) -> Any:
        return module(x)

    function: Any = sg.compile(forward) if is_compiled else forward
    return lambda: function(x).numpy()


def _torch_twin(workload: Workload[Model], path: Path) -> tuple[Any, Any]:
    """The module and its input. The `Sequential` gives it the `forward` that the exporter calls."""
    torch, module = importlib.import_module("torch"), torch_model(workload.model)
    with np.load(path) as weights:
        module.load_state_dict({name: torch.from_numpy(x) for name, x in weights.items()})
    return torch.nn.Sequential(module).eval(), torch.tensor(_example(workload))


def _torch(is_channels_last: bool, threads: int, workload: Workload[Model], path: Path) -> Forward:
    torch = importlib.import_module("torch")
    torch.set_num_threads(threads)
    module, x = _torch_twin(workload, path)
    if is_channels_last:
        module, x = (y.to(memory_format=torch.channels_last) for y in (module, x))
    forward: Forward = torch.inference_mode()(lambda: module(x).numpy())
    return forward


def _onnx_runtime(opset: int, threads: int, workload: Workload[Model], path: Path) -> Forward:
    torch, runtime = map(importlib.import_module, ("torch", "onnxruntime"))
    (module, x), exported = _torch_twin(workload, path), path.with_name(f"opset{opset}.onnx")
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)  # It warns that torchvision is absent.
    with warnings.catch_warnings(action="ignore", category=FutureWarning):
        torch.onnx.export(
            module, (x,), exported, input_names=["x"], opset_version=opset, verbose=False
        )
    settings = runtime.SessionOptions()
    settings.graph_optimization_level = runtime.GraphOptimizationLevel.ORT_ENABLE_ALL
    settings.intra_op_num_threads = threads
    session = runtime.InferenceSession(exported, settings, ["CPUExecutionProvider"])
    inputs = {"x": x.numpy()}
    return lambda: session.run(None, inputs)[0]


def make(name: str, threads: int, workload: Workload[Model], path: Path) -> Forward:
    if name.startswith("ONNX Runtime"):  # From opset 23 on, attention is exported as one operator.
        opset = 23 if name.endswith(modes.FUSED_ATTENTION) else 20
        return _onnx_runtime(opset, threads, workload, path)
    if name.startswith("PyTorch"):
        return _torch(name.endswith(modes.CHANNELS_LAST), threads, workload, path)
    return _shapegrad(name == "sg.compile", threads, workload, path)


def _start(contenders: Processes, threads: int, workload: Workload[Model], path: Path) -> None:
    """Checks that all give the same outputs, on their first call and on a later one."""
    _save_weights(workload, path)
    for name, process in contenders.items():
        process.prepare(make, name, threads, workload, path)
    expected = contenders["PyTorch"].output()
    for name, process in [*contenders.items()] * 2:
        error = np.abs(process.output() - expected).max() / np.abs(expected).max()
        if not error <= TOLERANCE:
            sys.exit(f"{workload.name}: {name} differs from PyTorch by {error:.1e}")


def run(options: Namespace) -> None:
    times, ratios, rounds = [], [], {}
    with processes(NAMES) as every:
        for workload in (x for x in INFERENCES if options.matching in x.name):
            contenders = modes.applicable(every, workload.model)
            with tempfile.TemporaryDirectory() as folder:
                _start(contenders, options.threads, workload, Path(folder, "weights.npz"))
                rounds = alternate(contenders, options.rounds, ROUND_SECONDS)
            faster = [
                modes.keep_faster(rounds, "PyTorch"),
                modes.keep_faster(rounds, "ONNX Runtime", modes.FUSED_ATTENTION),
            ]
            times.append([workload.name, *map(milliseconds, rounds.values()), *faster])
            eager, compiled, torch, onnx = medians(rounds).values()
            ratios.append(
                [
                    workload.name,
                    *(f"{x:.2f}" for x in (torch / eager, torch / compiled, onnx / eager)),
                    targets.at_least(onnx / compiled, targets.ONNX_RUNTIME),
                ]
            )
    show(
        "Milliseconds a forward pass, in f32. The outputs of all agreed.",
        ["model", *rounds, "PyTorch's mode", "ONNX Runtime's mode"],
        times,
    )
    header = [f"{x} / {y}" for x in ("PyTorch", "ONNX Runtime") for y in ("eager", "compiled")]
    show("The peer's time over ours, with its target.", ["model", *header], ratios)
