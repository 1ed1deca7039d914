"""The convolutional networks. Each takes images whose channels are last."""

from typing import Any

from architectures import MobileNet, ResNet, UNet

from jax_models.layers import (
    Weights,
    batch_norm,
    conv,
    conv_transpose,
    group_norm,
    jax,
    jnp,
    linear,
)


def _conv_norm(w: Weights, prefix: str, index: int, x: Any, stride: int = 1) -> Any:
    """The convolution at `index` in a `Sequential`, and the BatchNorm after it."""
    return batch_norm(w, f"{prefix}{index + 1}", conv(w, f"{prefix}{index}", x, stride))


def cnn(w: Weights, x: Any) -> Any:
    for layer in (0, 4):
        x = jax.nn.relu(_conv_norm(w, "", layer, x))
        x = jax.lax.reduce_window(x, -jnp.inf, jax.lax.max, (1, 2, 2, 1), (1, 2, 2, 1), "VALID")
    return linear(w, "9", x.transpose(0, 3, 1, 2).reshape(len(x), -1))


def resnet(model: ResNet, w: Weights, x: Any) -> Any:
    for stage in range(len(model.channels)):
        x = jax.nn.relu(_conv_norm(w, f"layers.{stage}.", 0, x, stride=2))
        body = f"layers.{stage}.3.body."
        x = jax.nn.relu(x + _conv_norm(w, body, 3, jax.nn.relu(_conv_norm(w, body, 0, x))))
    return linear(w, "head", x.mean((1, 2)))


def mobilenet(model: MobileNet, w: Weights, x: Any) -> Any:
    x = jax.nn.silu(_conv_norm(w, "layers.", 0, x, stride=2))
    for body in (f"layers.{3 + block}.body." for block in range(model.blocks)):
        wide = jax.nn.silu(_conv_norm(w, body, 0, x))
        x = x + _conv_norm(w, body, 6, jax.nn.silu(_conv_norm(w, body, 3, wide)))
    return linear(w, "head", x.mean((1, 2)))


def unet(model: UNet, w: Weights, x: Any) -> Any:
    """The output has its channels first, as the target does."""

    def block(name: str, x: Any, stride: int = 1) -> Any:
        for index, step in ((0, stride), (3, 1)):
            x = conv(w, f"{name}.{index}", x, step)
            x = jax.nn.silu(group_norm(w, f"{name}.{index + 1}", x, model.groups))
        return x

    skip = block("encoder", x)
    joined = jnp.concatenate([conv_transpose(w, "up", block("middle", skip, stride=2)), skip], -1)
    return conv(w, "head", block("decoder", joined)).transpose(0, 3, 1, 2)
