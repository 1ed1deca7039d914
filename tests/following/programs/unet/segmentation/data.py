import numpy as np


class Rectangles:
    """Noisy grey images, each with one rectangle whose brightness is its class."""

    def __init__(self, height: int, width: int, n_classes: int):
        self.size = (height, width)
        self.n_classes = n_classes

    def __getitem__(self, index):
        rng = np.random.default_rng(index)
        mask = np.zeros(self.size, dtype=np.int64)
        top, left = rng.integers(0, 6, size=2)
        mask[top : top + 5, left : left + 7] = rng.integers(1, self.n_classes)
        image = mask / self.n_classes + rng.normal(0, 0.1, self.size)
        return {"image": image[np.newaxis].astype(np.float32), "mask": mask}
