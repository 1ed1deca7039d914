"""Proximal policy optimisation with a clipped objective on a small grid world."""

from itertools import pairwise
from types import SimpleNamespace

import numpy as np
from buffer import RolloutBuffer
from env import GridWalk

import shapegrad as sg
from shapegrad import nn, optim

cfg = SimpleNamespace(num_envs=3, steps=9, hidden=(16, 12), minibatch=10, clip=0.2, epochs=2)


def mlp(sizes, activation=nn.Tanh):
    layers = []
    for n_in, n_out in pairwise(sizes):
        layers += [nn.Linear(n_in, n_out), activation()]
    return nn.Sequential(*layers[:-1])


class ActorCritic(nn.Module):
    def __init__(self, obs_dim, n_actions, hidden):
        self.pi = mlp([obs_dim, *hidden, n_actions])
        self.v = mlp([obs_dim, *hidden, 1])

    def __call__(self, obs, action=None):
        log_probs = self.pi(obs).log_softmax(axis=-1)
        if action is None:
            action = sg.multinomial(log_probs.exp(), 1).squeeze(-1)
        logp = log_probs.gather(1, action[:, None]).squeeze(1)
        entropy = -(log_probs.exp() * log_probs).sum(axis=-1)
        return action, logp, entropy, self.v(obs).squeeze(-1)


sg.seed(11)
rng = np.random.default_rng(11)
env = GridWalk(cfg.num_envs, rng)
agent = ActorCritic(env.obs_dim, len(env.moves), cfg.hidden)
optimizer = optim.Adam(agent, lr=3e-3, eps=1e-5)
buf = RolloutBuffer(cfg.steps, cfg.num_envs, env.obs_dim)

obs = env.reset()
for update in range(2):
    with sg.no_grad():
        for t in range(cfg.steps):
            action, logp, _, value = agent(sg.tensor(obs))
            buf.obs[t], buf.actions[t] = obs, action.numpy()
            buf.logp[t], buf.values[t] = logp.numpy(), value.numpy()
            obs, buf.rewards[t], buf.dones[t] = env.step(action.numpy())
        buf.compute_gae(agent.v(sg.tensor(obs)).flatten().numpy())

    for _ in range(cfg.epochs):
        for states, actions, old_logp, adv, returns in buf.minibatches(cfg.minibatch, rng):
            _, logp, entropy, value = agent(states.trace(), actions)
            adv = (adv - adv.mean()) / (adv.std() + 1e-8)
            ratio = (logp - old_logp).exp()
            surrogate = sg.minimum(ratio * adv, ratio.clip(1 - cfg.clip, 1 + cfg.clip) * adv)
            loss = -surrogate.mean() + 0.5 * nn.mse_loss(value, returns) - 0.01 * entropy.mean()
            optimizer.step(loss.backward(wrt=agent))
    print(f"update {update}: mean reward {buf.rewards.mean():.3f}, loss {loss.item():.3f}")
