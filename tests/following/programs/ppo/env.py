import numpy as np


class GridWalk:
    """Several agents, each walking towards its own goal for a few steps."""

    moves = np.array([[0, 0], [1, 0], [-1, 0], [0, 1], [0, -1]])
    obs_dim = 4

    def __init__(self, num_envs, rng):
        self.num_envs, self.rng = num_envs, rng

    def reset(self):
        self.t = 0
        self.pos = np.zeros((self.num_envs, 2))
        self.goal = self.rng.integers(-3, 4, size=(self.num_envs, 2))
        return self.observe()

    def observe(self):
        return np.concatenate([self.pos, self.goal], axis=1).astype(np.float32)

    def step(self, actions):
        self.t += 1
        self.pos += self.moves[actions]
        reward = -0.1 * np.abs(self.pos - self.goal).sum(axis=1)
        done = self.t >= 6
        obs = self.reset() if done else self.observe()
        return obs, reward, np.full(self.num_envs, done)
