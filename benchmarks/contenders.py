"""A training step in each library, written as its manual would have it.

Each imports its library only when it is built, since each gets a process to itself.
"""

import importlib
import itertools
from collections.abc import Callable
from typing import Any, SupportsFloat, TypeAlias

from workloads import Workload

Step: TypeAlias = Callable[[], SupportsFloat]


def _stack(nn: Any, workload: Workload) -> Any:
    activation = getattr(nn, workload.activation)
    layers = [layer for sizes in workload.layers for layer in (nn.Linear(*sizes), activation())]
    return nn.Sequential(*layers[:-1])


class Shapegrad:
    def __init__(self, threads: int) -> None:
        import shapegrad as sg

        sg.set_num_threads(threads)

    def training(self, workload: Workload) -> Step:
        import shapegrad as sg
        from shapegrad import nn, optim

        model = _stack(nn, workload)
        model.load_state_dict(workload.weights())
        opt = optim.AdamW(model, lr=1e-3)
        batches = itertools.cycle([(sg.tensor(x), sg.tensor(y)) for x, y in workload.batches()])

        def step() -> SupportsFloat:
            x, y = next(batches)
            loss: sg.AnyTensor = nn.cross_entropy(model(x.trace()), y)
            opt.step(loss.backward(wrt=model))
            return loss

        return step

    def product(self, size: int) -> Callable[[], object]:
        import shapegrad as sg

        a, b = sg.randn((size, size)), sg.randn((size, size))
        return lambda: a @ b


class TorchEager:
    def __init__(self, threads: int) -> None:
        self.torch = importlib.import_module("torch")
        self.torch.set_num_threads(threads)

    def prepare(self, loss_of: Callable[[Any, Any], Any]) -> Any:
        return loss_of

    def training(self, workload: Workload) -> Step:
        torch = self.torch
        model = _stack(torch.nn, workload)
        model.load_state_dict({k: torch.tensor(v) for k, v in workload.weights().items()})
        opt = torch.optim.AdamW(model.parameters(), lr=1e-3, fused=True)
        data = [(torch.tensor(x), torch.tensor(y)) for x, y in workload.batches()]
        batches = itertools.cycle(data)
        loss_of = self.prepare(lambda x, y: torch.nn.functional.cross_entropy(model(x), y))

        def step() -> Any:
            opt.zero_grad()
            loss = loss_of(*next(batches))
            loss.backward()
            opt.step()
            return loss.data

        return step

    def product(self, size: int) -> Callable[[], object]:
        a, b = self.torch.randn(size, size), self.torch.randn(size, size)
        return lambda: a @ b


class TorchCompiled(TorchEager):
    def prepare(self, loss_of: Callable[[Any, Any], Any]) -> Any:
        self.torch.compiler.reset()
        return self.torch.compile(loss_of, dynamic=False)


CONTENDERS: dict[str, type[Shapegrad | TorchEager]] = {
    "shapegrad": Shapegrad,
    "PyTorch eager": TorchEager,
    "torch.compile": TorchCompiled,
}
