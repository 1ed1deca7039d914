"""The transformers and the recurrent networks."""

from typing import Any

from architectures import Gpt, Llama, Lstm
from workloads import rotary_tables

from jax_models.layers import Weights, jax, jnp, layer_norm, linear, rms_norm


def _split_heads(qkv: Any, heads: int) -> list[Any]:
    return [part.reshape(*qkv.shape[:2], heads, -1) for part in jnp.split(qkv, 3, -1)]


def gpt(model: Gpt, w: Weights, ids: Any) -> Any:
    x = w["tokens.weight"][ids] + w["positions.weight"]
    for block in (f"blocks.{index}" for index in range(model.blocks)):
        qkv = linear(w, f"{block}.qkv", layer_norm(w, f"{block}.norm1", x))
        mixed = jax.nn.dot_product_attention(*_split_heads(qkv, model.heads), is_causal=True)
        x = x + linear(w, f"{block}.out", mixed.reshape(x.shape))
        hidden = linear(w, f"{block}.mlp.0", layer_norm(w, f"{block}.norm2", x))
        x = x + linear(w, f"{block}.mlp.2", jax.nn.gelu(hidden, approximate=False))
    return linear(w, "head", layer_norm(w, "norm", x))


def llama(model: Llama, w: Weights, ids: Any) -> Any:
    cos, sin = (table[:, None] for table in rotary_tables(model))

    def rotate(x: Any) -> Any:
        a, b = jnp.split(x, 2, -1)
        return jnp.concatenate([a * cos - b * sin, a * sin + b * cos], -1)

    x = w["tokens.weight"][ids]
    for block in (f"blocks.{index}" for index in range(model.blocks)):
        qkv = linear(w, f"{block}.qkv", rms_norm(w, f"{block}.norm1", x))
        q, k, v = _split_heads(qkv, model.heads)
        mixed = jax.nn.dot_product_attention(rotate(q), rotate(k), v, is_causal=True)
        x = x + linear(w, f"{block}.out", mixed.reshape(x.shape))
        normed = rms_norm(w, f"{block}.norm2", x)
        hidden = jax.nn.silu(linear(w, f"{block}.gate", normed)) * linear(w, f"{block}.up", normed)
        x = x + linear(w, f"{block}.down", hidden)
    return linear(w, "head", rms_norm(w, "norm", x))


def cell(w: Weights, x: Any) -> Any:
    def advance(h: Any, x: Any) -> tuple[Any, None]:
        seen, held = (jnp.split(linear(w, *y), 3, -1) for y in (("inputs", x), ("states", h)))
        reset, keep = (jax.nn.sigmoid(seen[i] + held[i]) for i in (0, 1))
        return (1 - keep) * jnp.tanh(seen[2] + reset * held[2]) + keep * h, None

    return linear(w, "head", jax.lax.scan(advance, x[:, 0] * 0, x.swapaxes(0, 1))[0])


def _lstm_layer(w: Weights, layer: int, x: Any) -> Any:
    """Time is the first axis. The inputs of all steps are projected in one product."""

    def advance(state: tuple[Any, Any], seen: Any) -> tuple[tuple[Any, Any], Any]:
        h, c = state
        enter, forget, new, leave = jnp.split(seen + h @ w[f"lstm.weight_hh_l{layer}"].T, 4, -1)
        c = jax.nn.sigmoid(forget) * c + jax.nn.sigmoid(enter) * jnp.tanh(new)
        h = jax.nn.sigmoid(leave) * jnp.tanh(c)
        return (h, c), h

    bias = w[f"lstm.bias_ih_l{layer}"] + w[f"lstm.bias_hh_l{layer}"]
    zeros = jnp.zeros_like(x[0])
    return jax.lax.scan(advance, (zeros, zeros), x @ w[f"lstm.weight_ih_l{layer}"].T + bias)[1]


def lstm(model: Lstm, w: Weights, ids: Any) -> Any:
    x = w["tokens.weight"][ids.T]
    for layer in range(model.layers):
        x = _lstm_layer(w, layer, x)
    return linear(w, "head", x).swapaxes(0, 1)
