"""A training step in each library, written as its manual would have it.

Each imports its library only when it is built, since each gets a process to itself. A step gives
the outputs of unread heads too, so that no compiler leaves them out.
"""

import functools
import importlib
import itertools
import re
from collections.abc import Callable
from typing import Any, SupportsFloat, TypeAlias

import numpy as np
from architectures import Model, Pinn, Trained, UNet, is_convolutional
from models import build
from models.library import Library
from modes import CHANNELS_LAST
from workloads import Array, Workload, learning_rate

Step: TypeAlias = Callable[[], SupportsFloat]


def shapegrad_model(model: Model) -> Any:
    import shapegrad as sg

    def attention(q: Any, k: Any, v: Any, causal: bool) -> Any:
        return sg.nn.attention(q, k, v, causal=causal)

    sg.seed(0)
    return build(
        Library(
            sg,
            sg.nn,
            list,
            lambda ids: sg.arange(ids.shape[1]).retaped(ids),
            lambda x: x.split(3, -1),
            attention,
        ),
        model,
    )


def torch_model(model: Model) -> Any:
    torch = importlib.import_module("torch")

    def attention(q: Any, k: Any, v: Any, causal: bool) -> Any:
        return torch.nn.functional.scaled_dot_product_attention(q, k, v, is_causal=causal)

    return build(
        Library(
            torch,
            torch.nn,
            torch.nn.ModuleList,
            lambda ids: torch.arange(ids.shape[1]),
            lambda x: x.chunk(3, -1),
            attention,
        ),
        model,
    )


def initial_state(model: Model) -> dict[str, Array]:
    return {name: np.array(x.numpy()) for name, x in shapegrad_model(model).state_dict().items()}


def _listed(outputs: Any) -> list[Any]:
    return outputs if isinstance(outputs, list) else [outputs]


class Contender:
    def __init__(self, threads: int, state: dict[str, Array], model: Model) -> None:
        self.tensor: Callable[[Array], Any]
        self.step: Callable[[Any, Any], tuple[SupportsFloat, list[Any]]]

    def on(self, workload: Workload) -> Step:
        batches = itertools.cycle([(*map(self.tensor, pair),) for pair in workload.batches()])
        return lambda: self.step(*next(batches))[0]


class Shapegrad(Contender):
    def __init__(self, threads: int, state: dict[str, Array], model: Model) -> None:
        import shapegrad as sg

        sg.set_num_threads(threads)
        module = shapegrad_model(model)
        module.load_state_dict(state)
        opt = sg.optim.AdamW(module, lr=learning_rate(model), unused="skip")
        criterion: Any = sg.nn.mse_loss if isinstance(model, UNet) else sg.nn.cross_entropy

        def step(x: sg.AnyTensor, y: sg.AnyTensor) -> tuple[SupportsFloat, list[Any]]:
            logits, *others = _listed(module(x.trace()))
            loss: sg.AnyTensor = criterion(logits, y)
            opt.step(loss.backward(wrt=module))
            return loss, others

        def physics_step(x: sg.AnyTensor, y: sg.AnyTensor) -> tuple[SupportsFloat, list[Any]]:
            x = x.trace()
            slope = sg.gradient(module(x), x, create_graph=True)
            loss: sg.AnyTensor = (
                (sg.gradient(slope, x, create_graph=True) - x.sin()).square().mean()
            )
            opt.step(loss.backward(wrt=module))
            return loss, []

        self.tensor, self.step = sg.tensor, physics_step if isinstance(model, Pinn) else step


class ShapegradCompiled(Shapegrad):
    def __init__(self, threads: int, state: dict[str, Array], model: Model) -> None:
        import shapegrad as sg

        super().__init__(threads, state, model)
        self.step = sg.compile(self.step)


class ShapegradBf16(Shapegrad):
    def __init__(self, threads: int, state: dict[str, Array], model: Model) -> None:
        import shapegrad as sg

        super().__init__(threads, state, model)
        f32_step = self.step

        def step(x: Any, y: Any) -> tuple[SupportsFloat, list[Any]]:
            with sg.matmul_precision(sg.bf16):
                return f32_step(x, y)

        self.step = step


class ShapegradBf16Compiled(ShapegradCompiled, ShapegradBf16):
    """It compiles the step of `ShapegradBf16`, which comes next in the order of its bases."""


class TorchEager(Contender):
    is_channels_last = False  # It applies to a convolutional network's weights and images.

    def __init__(self, threads: int, state: dict[str, Array], model: Model) -> None:
        self.torch = torch = importlib.import_module("torch")
        torch.set_num_threads(threads)
        module = torch_model(model)
        module.load_state_dict({name: torch.tensor(array) for name, array in state.items()})
        is_channels_last = self.is_channels_last and is_convolutional(model)
        if is_channels_last:
            module.to(memory_format=torch.channels_last)
        opt = torch.optim.AdamW(module.parameters(), lr=learning_rate(model), fused=True)

        def loss_of(x: Any, y: Any) -> tuple[Any, list[Any]]:
            logits, *others = _listed(module(x))
            if isinstance(model, UNet):
                return torch.nn.functional.mse_loss(logits, y), others
            loss = torch.nn.functional.cross_entropy(logits.flatten(0, -2), y.flatten())
            return loss, [other.detach() for other in others]

        def physics_loss(x: Any, y: Any) -> tuple[Any, list[Any]]:
            x = x.detach().requires_grad_()
            (slope,) = torch.autograd.grad(module(x).sum(), x, create_graph=True)
            (curvature,) = torch.autograd.grad(slope.sum(), x, create_graph=True)
            return (curvature - x.sin()).square().mean(), []

        # `torch.compile` cannot differentiate twice, so there it runs eagerly.
        prepared = physics_loss if isinstance(model, Pinn) else self.prepare(loss_of)

        def step(x: Any, y: Any) -> tuple[SupportsFloat, list[Any]]:
            opt.zero_grad()
            loss, others = prepared(x, y)
            loss.backward()
            opt.step()
            return loss.data, others

        def tensor(array: Array) -> Any:
            x = torch.tensor(array)
            return (
                x.to(memory_format=torch.channels_last) if is_channels_last and x.ndim == 4 else x
            )

        self.tensor, self.step = tensor, step

    def prepare(self, loss_of: Any) -> Any:
        return loss_of


class TorchChannelsLast(TorchEager):
    is_channels_last = True


class TorchAutocast(TorchEager):
    def prepare(self, loss_of: Any) -> Any:
        return self.torch.autocast("cpu", self.torch.bfloat16)(loss_of)


class TorchAutocastChannelsLast(TorchAutocast):
    is_channels_last = True


class TorchCompiled(TorchEager):
    is_channels_last = True  # The compiler would convert to it anyway, at every step.

    def prepare(self, loss_of: Any) -> Any:
        self.torch.compiler.reset()
        return self.torch.compile(loss_of, dynamic=False)


class Jax(Contender):
    """It takes every core, and keeps no running statistics."""

    def __init__(self, threads: int, state: dict[str, Array], model: Model) -> None:
        import jax_models
        from jax_models.layers import jax, jnp

        assert isinstance(model, Trained)
        weights = {k: jnp.array(x) for k, x in state.items() if re.search("weight|bias", k)}
        unreached = r"4\.bias" if isinstance(model, Pinn) else r"heads\.[1-9]"
        unread = {k: weights.pop(k) for k in list(weights) if re.match(unreached, k)}
        moments = (jax.tree.map(jnp.zeros_like, weights) for _ in range(2))
        self.state = weights, *moments, jnp.zeros((), jnp.float32)
        jitted = jax.jit(functools.partial(jax_models.step, model), donate_argnums=0)

        def step(x: Any, y: Any) -> tuple[SupportsFloat, list[Any]]:
            self.state, loss, others = jitted(self.state, unread, x, y)
            return loss.block_until_ready(), others

        self.tensor, self.step = jnp.array, step


CONTENDERS: dict[str, type[Contender]] = {
    "shapegrad": Shapegrad,
    "sg.compile": ShapegradCompiled,
    "PyTorch": TorchEager,
    "PyTorch" + CHANNELS_LAST: TorchChannelsLast,
    "torch.compile": TorchCompiled,
    "jax.jit": Jax,
}
BF16_CONTENDERS: dict[str, type[Contender]] = {
    "shapegrad, bf16": ShapegradBf16,
    "sg.compile, bf16": ShapegradBf16Compiled,
    "PyTorch, autocast": TorchAutocast,
    "PyTorch, autocast" + CHANNELS_LAST: TorchAutocastChannelsLast,
}
