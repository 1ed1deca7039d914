"""The same models and AdamW as pure functions, for `jax.jit`."""

import importlib
from typing import Any

from workloads import Cell, Cnn, Gpt, Heads, Mlp, Model, Pinn

jax, jnp = importlib.import_module("jax"), importlib.import_module("jax.numpy")
Weights = dict[str, Any]


def _linear(w: Weights, name: str, x: Any) -> Any:
    return x @ w[f"{name}.weight"].T + w[f"{name}.bias"]


def _norm(w: Weights, name: str, x: Any, axes: tuple[int, ...] = (-1,)) -> Any:
    standard = (x - x.mean(axes, keepdims=True)) * jax.lax.rsqrt(x.var(axes, keepdims=True) + 1e-5)
    return standard * w[f"{name}.weight"] + w[f"{name}.bias"]


def _outputs(model: Model, w: Weights, x: Any) -> list[Any]:
    match model:
        case Mlp(widths, activation):
            for layer in range(len(widths) - 2):
                x = getattr(jax.nn, activation.lower())(_linear(w, str(2 * layer), x))
            return [_linear(w, str(2 * len(widths) - 4), x)]
        case Cnn():
            x = x.transpose(0, 2, 3, 1)  # channels last, as JAX likes them
            for layer in (0, 4):
                layout = "NHWC", "OIHW", "NHWC"
                x = jax.lax.conv_general_dilated(
                    x, w[f"{layer}.weight"], (1, 1), "SAME", None, None, layout
                )
                x = jax.nn.relu(_norm(w, str(layer + 1), x + w[f"{layer}.bias"], (0, 1, 2)))
                x = jax.lax.reduce_window(
                    x, -jnp.inf, jax.lax.max, (1, 2, 2, 1), (1, 2, 2, 1), "VALID"
                )
            return [_linear(w, "9", x.transpose(0, 3, 1, 2).reshape(len(x), -1))]
        case Gpt(blocks, heads):
            x = w["tokens.weight"][x] + w["positions.weight"]
            for block in (f"blocks.{index}" for index in range(blocks)):
                parts = jnp.split(_linear(w, f"{block}.qkv", _norm(w, f"{block}.norm1", x)), 3, -1)
                parts = [part.reshape(*x.shape[:2], heads, -1) for part in parts]
                mixed = jax.nn.dot_product_attention(*parts, is_causal=True)
                x = x + _linear(w, f"{block}.out", mixed.reshape(x.shape))
                hidden = _linear(w, f"{block}.mlp.0", _norm(w, f"{block}.norm2", x))
                x = x + _linear(w, f"{block}.mlp.2", jax.nn.gelu(hidden, approximate=False))
            return [_linear(w, "head", _norm(w, "norm", x))]
        case Cell():

            def advance(h: Any, x: Any) -> tuple[Any, None]:
                seen, held = (
                    jnp.split(_linear(w, *y), 3, -1) for y in (("inputs", x), ("states", h))
                )
                reset, keep = (jax.nn.sigmoid(seen[i] + held[i]) for i in (0, 1))
                return (1 - keep) * jnp.tanh(seen[2] + reset * held[2]) + keep * h, None

            return [_linear(w, "head", jax.lax.scan(advance, x[:, 0] * 0, x.swapaxes(0, 1))[0])]
        case Pinn():
            slope = jax.grad(lambda x: _outputs(Mlp(model.widths, "Tanh"), w, x)[0].sum())
            return [jax.grad(lambda x: slope(x).sum())(x) - jnp.sin(x)]
        case Heads(layers, heads):
            for layer in range(layers):
                x = jax.nn.relu(_linear(w, f"trunk.{2 * layer}", x))
            return [_linear(w, f"heads.{head}", x) for head in range(heads)]


def step(model: Model, state: Any, fixed: Weights, x: Any, y: Any) -> tuple[Any, Any, list[Any]]:
    """`state` is the trained weights, their two moments, and the count of steps."""

    def loss_of(trained: Weights) -> tuple[Any, list[Any]]:
        logits, *others = _outputs(model, trained | fixed, x)
        if isinstance(model, Pinn):
            return jnp.square(logits).mean(), others
        return -jnp.take_along_axis(jax.nn.log_softmax(logits), y[..., None], -1).mean(), others

    weights, first, second, count = state
    (loss, others), grads = jax.value_and_grad(loss_of, has_aux=True)(weights)
    count += 1
    first = jax.tree.map(lambda m, g: 0.9 * m + 0.1 * g, first, grads)
    second = jax.tree.map(lambda v, g: 0.999 * v + 0.001 * g * g, second, grads)

    def updated(w: Any, m: Any, v: Any) -> Any:
        change = m / (1 - 0.9**count) / (jnp.sqrt(v / (1 - 0.999**count)) + 1e-8)
        return w - 1e-3 * (change + 1e-2 * w)

    return (jax.tree.map(updated, weights, first, second), first, second, count), loss, others
