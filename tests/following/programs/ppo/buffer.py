import numpy as np

import shapegrad as sg


class RolloutBuffer:
    def __init__(self, steps, num_envs, obs_dim):
        self.obs = np.zeros((steps, num_envs, obs_dim), dtype=np.float32)
        self.actions = np.zeros((steps, num_envs), dtype=np.int64)
        self.logp, self.values, self.rewards, self.dones, self.adv = (
            np.zeros((steps, num_envs), dtype=np.float32) for _ in range(5)
        )

    def compute_gae(self, next_value, gamma=0.99, lam=0.95):
        gae = 0.0
        for t in reversed(range(len(self.rewards))):
            alive = 1.0 - self.dones[t]
            delta = self.rewards[t] + gamma * alive * next_value - self.values[t]
            self.adv[t] = gae = delta + gamma * lam * alive * gae
            next_value = self.values[t]

    def minibatches(self, size, rng):
        fields = (self.obs, self.actions, self.logp, self.adv, self.adv + self.values)
        flat = [a.reshape(-1, *a.shape[2:]) for a in fields]
        order = rng.permutation(self.actions.size)
        for start in range(0, len(order), size):
            yield tuple(sg.tensor(a[order[start : start + size]]) for a in flat)
