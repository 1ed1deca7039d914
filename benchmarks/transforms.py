"""Per-sample gradients and Hessians, beside `torch.func` and `jax.jit`."""

import importlib
import itertools
import sys
from argparse import Namespace
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from timing import alternate, medians, milliseconds, processes, show
from workloads import Array

CLASSES = 10


@dataclass(frozen=True)
class Job:
    """The gradient of each example's cross-entropy for all the weights of a classifier. For a
    `hessian` it is that of the batch's loss, for the first weight."""

    name: str
    kind: Literal["mlp", "cnn", "hessian"]
    widths: tuple[int, ...]  # a CNN has two rounds of 3x3 convolution, ReLU and 2x2 max pooling
    batch: int
    side: int = 0

    def arrays(self) -> tuple[list[Array], Array, Array]:
        """Each layer's weight and bias, the inputs and the labels."""
        rng, taps = np.random.default_rng(0), (3, 3) if self.side else ()
        shapes = [(outputs, inputs, *taps) for inputs, outputs in itertools.pairwise(self.widths)]
        shapes.append((CLASSES, self.widths[-1] * ((self.side // 4) ** 2 or 1)))
        weights: list[Array] = []
        for shape in shapes:
            weight = rng.standard_normal(shape) / np.sqrt(np.prod(shape[1:]))
            weights += [weight.astype(np.float32), rng.standard_normal(shape[:1], np.float32)]
        example = (self.widths[0], self.side, self.side) if self.side else self.widths[:1]
        x = rng.standard_normal((self.batch, *example), np.float32)
        return weights, x, rng.integers(0, CLASSES, self.batch)


JOBS = [
    Job("per-sample, tiny", "mlp", (16, 32, 32), 32),
    Job("per-sample, mlp", "mlp", (784, 256, 128), 64),
    Job("per-sample, mlp-odd", "mlp", (781, 131, 35), 125),
    Job("per-sample, cnn", "cnn", (1, 32, 64), 64, side=28),
    Job("per-sample, cnn-odd", "cnn", (3, 15, 31), 61, side=29),
    Job("Hessian, 50 weights", "hessian", (5, 10, 10), 16),
    Job("Hessian, 512 weights", "hessian", (16, 32, 32), 64),
    Job("Hessian, 403 weights", "hessian", (13, 31, 67), 125),
]


@dataclass(frozen=True)
class Functions:
    """What the models need of a library."""

    linear: Callable[..., Any]
    convolve: Callable[..., Any]
    pool: Callable[..., Any]
    relu: Callable[..., Any]
    tanh: Callable[..., Any]
    cross_entropy: Callable[..., Any]
    transforms: Any  # it has `grad`, `vmap` and `hessian`


def _function(job: Job, ops: Functions) -> Callable[..., Any]:
    def loss(weights: list[Any], x: Any, y: Any) -> Any:
        for weight, bias in zip(weights[:-2:2], weights[1:-2:2], strict=True):
            if job.kind == "cnn":
                x = ops.pool(ops.relu(ops.convolve(x, weight, bias)))
            else:
                x = (ops.relu if job.kind == "mlp" else ops.tanh)(ops.linear(x, weight, bias))
        return ops.cross_entropy(ops.linear(x.reshape((len(x), -1)), *weights[-2:]), y)

    def of_one(weights: list[Any], x: Any, y: Any) -> Any:
        return loss(weights, x[None], y[None])

    def curvature(weights: list[Any], x: Any, y: Any) -> list[Any]:
        return [ops.transforms.hessian(lambda w: loss([w, *weights[1:]], x, y))(weights[0])]

    per_sample: Callable[..., Any] = ops.transforms.vmap(ops.transforms.grad(of_one), (None, 0, 0))
    return curvature if job.kind == "hessian" else per_sample


def _functions(nn: Any, tanh: Any, transforms: Any) -> Functions:
    """shapegrad's and PyTorch's have the same names."""
    return Functions(
        nn.linear,
        lambda x, weight, bias: nn.conv2d(x, weight, bias, padding=1),
        lambda x: nn.max_pool2d(x, 2),
        lambda x: x.relu(),
        tanh,
        nn.cross_entropy,
        transforms,
    )


def _jax_functions(jax: Any) -> Functions:
    def pool(x: Any) -> Any:  # its gradient is several times quicker than that of `reduce_window`
        rows, columns = x.shape[2] // 2, x.shape[3] // 2
        x = x[..., : 2 * rows, : 2 * columns]
        return x.reshape((*x.shape[:2], rows, 2, columns, 2)).max((3, 5))

    return Functions(
        lambda x, weight, bias: x @ weight.T + bias,
        lambda x, weight, bias: jax.lax.conv(x, weight, (1, 1), "SAME") + bias[:, None, None],
        pool,
        jax.nn.relu,
        jax.numpy.tanh,
        lambda x, y: -jax.numpy.take_along_axis(jax.nn.log_softmax(x), y[:, None], -1).mean(),
        jax,
    )


class _Result:
    def __init__(self, arrays: list[Any]) -> None:
        self._arrays = arrays

    def __float__(self) -> float:
        return float(sum(np.abs(np.asarray(x)).sum(dtype=np.float64) for x in self._arrays))


def make(name: str, threads: int, job: Job) -> Callable[[], _Result]:
    weights, x, y = job.arrays()
    if name == "jax.jit":
        jax = importlib.import_module("jax")
        jitted, given = (
            jax.jit(_function(job, _jax_functions(jax))),
            jax.device_put((weights, x, y)),
        )
        return lambda: _Result(jax.block_until_ready(jitted(*given)))
    library = importlib.import_module("torch" if name == "torch.func" else "shapegrad")
    library.set_num_threads(threads)
    if name == "torch.func":
        f = _function(job, _functions(library.nn.functional, library.tanh, library.func))
    else:
        f = _function(job, _functions(library.nn, library.tanh, library))
    f = library.compile(f) if name == "sg.compile" else f
    given = [*map(library.tensor, weights)], library.tensor(x), library.tensor(y)
    return lambda: _Result(f(*given))


def run(options: Namespace) -> None:
    names, rows = ("shapegrad", "torch.func", "sg.compile", "jax.jit"), []
    with processes(names) as contenders:
        for job in (job for job in JOBS if options.matching in job.name):
            for name, process in contenders.items():
                process.prepare(make, name, options.threads, job)
            results = [process.results(1) for process in contenders.values()]
            if not np.allclose(results, results[0], rtol=1e-4, atol=0):
                sys.exit(f"{job.name}: the contenders disagree: {results}")
            rounds = alternate(contenders, options.rounds, 0.25)
            eager, torch, compiled, jax = medians(rounds).values()
            ratios = f"{torch / eager:.2f}", f"{jax / compiled:.2f}"
            rows.append([job.name, *map(milliseconds, rounds.values()), *ratios])
    header = ["job", *names, "torch.func / eager", "jax.jit / compiled"]
    show("Milliseconds for per-sample gradients, or for a Hessian.", header, rows)
