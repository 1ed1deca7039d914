"""The models that are made of linear layers."""

from typing import Any

from architectures import Gnn, Heads, Mlp, Pinn
from workloads import graph

from jax_models.layers import Weights, jax, jnp, linear


def mlp(model: Mlp, w: Weights, x: Any) -> Any:
    for layer in range(len(model.widths) - 2):
        x = getattr(jax.nn, model.activation.lower())(linear(w, str(2 * layer), x))
    return linear(w, str(2 * len(model.widths) - 4), x)


def pinn_residual(model: Pinn, w: Weights, x: Any) -> Any:
    slope = jax.grad(lambda x: mlp(Mlp(model.widths, "Tanh"), w, x).sum())
    return jax.grad(lambda x: slope(x).sum())(x) - jnp.sin(x)


def heads(model: Heads, w: Weights, x: Any) -> list[Any]:
    for layer in range(model.layers):
        x = jax.nn.relu(linear(w, f"trunk.{2 * layer}", x))
    return [linear(w, f"heads.{head}", x) for head in range(model.heads)]


def gnn(model: Gnn, w: Weights, x: Any) -> Any:
    sources, targets, weights = graph(model)
    for layer in range(model.rounds):
        x = linear(w, f"rounds.{layer}", x)
        x = jax.nn.relu(x.at[targets].add(x[sources] * weights))
    return linear(w, "head", x)
