"""The same models and AdamW as pure functions, for `jax.jit`."""

from typing import Any

from architectures import (
    Cell,
    Cnn,
    Gnn,
    Gpt,
    Heads,
    Llama,
    Lstm,
    Mlp,
    MobileNet,
    Pinn,
    ResNet,
    Trained,
    UNet,
    is_convolutional,
)
from workloads import learning_rate

from jax_models import convolutional, dense, sequences
from jax_models.layers import Weights, jax, jnp


def _outputs(model: Trained, w: Weights, x: Any) -> list[Any]:
    if is_convolutional(model):
        x = x.transpose(0, 2, 3, 1)
    match model:
        case Heads():
            return dense.heads(model, w, x)
        case Mlp():
            return [dense.mlp(model, w, x)]
        case Pinn():
            return [dense.pinn_residual(model, w, x)]
        case Gnn():
            return [dense.gnn(model, w, x)]
        case Cnn():
            return [convolutional.cnn(w, x)]
        case ResNet():
            return [convolutional.resnet(model, w, x)]
        case MobileNet():
            return [convolutional.mobilenet(model, w, x)]
        case UNet():
            return [convolutional.unet(model, w, x)]
        case Gpt():
            return [sequences.gpt(model, w, x)]
        case Llama():
            return [sequences.llama(model, w, x)]
        case Cell():
            return [sequences.cell(w, x)]
        case Lstm():
            return [sequences.lstm(model, w, x)]


def step(model: Trained, state: Any, fixed: Weights, x: Any, y: Any) -> tuple[Any, Any, list[Any]]:
    """`state` is the trained weights, their two moments, and the count of steps."""

    def loss_of(trained: Weights) -> tuple[Any, list[Any]]:
        logits, *others = _outputs(model, trained | fixed, x)
        if isinstance(model, Pinn):
            return jnp.square(logits).mean(), others
        if isinstance(model, UNet):
            return jnp.square(logits - y).mean(), others
        return -jnp.take_along_axis(jax.nn.log_softmax(logits), y[..., None], -1).mean(), others

    weights, first, second, count = state
    (loss, others), grads = jax.value_and_grad(loss_of, has_aux=True)(weights)
    count += 1
    first = jax.tree.map(lambda m, g: 0.9 * m + 0.1 * g, first, grads)
    second = jax.tree.map(lambda v, g: 0.999 * v + 0.001 * g * g, second, grads)

    def updated(w: Any, m: Any, v: Any) -> Any:
        change = m / (1 - 0.9**count) / (jnp.sqrt(v / (1 - 0.999**count)) + 1e-8)
        return w - learning_rate(model) * (change + 1e-2 * w)

    return (jax.tree.map(updated, weights, first, second), first, second, count), loss, others
