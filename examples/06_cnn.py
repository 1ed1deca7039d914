"""Trains a convolutional network on Fashion-MNIST (Zalando Research, MIT licence).

The data is the four IDX files, gzipped or not, of github.com/zalandoresearch/fashion-mnist.
Debian's package dataset-fashion-mnist has them too.
"""

import argparse
from pathlib import Path
from typing import Literal as L, NewType, TypeAlias

import numpy as np
from matplotlib.figure import Figure
from numpy.typing import NDArray
from tqdm import tqdm

import shapegrad as sg
from shapegrad import Tensor, f32, i64, nn, optim

CLASSES = [
    "top",
    "trouser",
    "pullover",
    "dress",
    "coat",
    "sandal",
    "shirt",
    "sneaker",
    "bag",
    "boot",
]

Batch = NewType("Batch", int)
Bytes: TypeAlias = NDArray[np.uint8]

sg.seed(0)
model = nn.Sequential(
    nn.Conv2d(1, 32, 3, padding=1, bias=False),
    nn.BatchNorm2d(32),
    nn.ReLU(),
    nn.MaxPool2d(2),
    nn.Conv2d(32, 64, 3, padding=1, bias=False),
    nn.BatchNorm2d(64),
    nn.ReLU(),
    nn.MaxPool2d(2),
    nn.Flatten(),
    nn.Linear(64 * 7 * 7, 10),
)


def read(folder: Path, part: str) -> tuple[Bytes, Bytes]:
    def named(kind: str) -> Bytes:
        for path in sorted(folder.glob(f"{part}-{kind}?idx*")):
            if path.is_file():
                return sg.data.read_idx(path)
        raise SystemExit(f"{folder} has no {part}-{kind} file. {__doc__}")

    return named("images"), named("labels")


def as_images(pixels: Bytes) -> Tensor[tuple[Batch, L[1], L[28], L[28]]]:
    return sg.tensor(pixels, shape=(Batch(len(pixels)), 28, 28), dtype=f32).unsqueeze(1) / 255


def train(pixels: Bytes, labels: Bytes, epochs: int) -> None:
    batches = sg.data.batches(pixels, labels, batch_size=64, shuffle=True)
    steps = epochs * len(batches)
    opt = optim.AdamW(model, lr=optim.cosine(2e-3, steps, warmup=steps // 20))
    for epoch in range(epochs):
        progress = tqdm(batches, desc=f"epoch {epoch + 1} of {epochs}")
        for images, classes in progress:
            x = as_images(images).trace(requires_grad=False)
            loss = nn.cross_entropy(model(x), sg.tensor(classes, (x.shape[0],), i64))
            opt.step(loss.backward())
            progress.set_postfix(loss=f"{loss.item():.3f}", refresh=False)


def draw(pixels: Bytes, labels: Bytes, guesses: NDArray[np.int64], path: Path) -> None:
    figure = Figure(figsize=(10, 5), layout="constrained")
    for place, (image, label, guess) in enumerate(zip(pixels[:32], labels, guesses, strict=False)):
        axes = figure.add_subplot(4, 8, place + 1, xticks=[], yticks=[])
        axes.imshow(image, cmap="gray_r")
        axes.set_title(CLASSES[guess], color="black" if guess == label else "red", fontsize=10)
    figure.savefig(path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--epochs", type=int, default=2)
    parser.add_argument("--picture", type=Path, default=Path("fashion.png"))
    options = parser.parse_args()
    training, (pixels, labels) = read(options.folder, "train"), read(options.folder, "t10k")

    print(nn.summary(model, as_images(pixels[:64])))
    train(*training, options.epochs)

    model.eval()
    scores = [model(as_images(rows)) for (rows,) in sg.data.batches(pixels, batch_size=100)]
    guesses = sg.concat(scores).argmax(axis=1).numpy()
    draw(pixels, labels, guesses, options.picture)
    print(f"test accuracy: {np.mean(guesses == labels):.4f}. Some guesses: {options.picture}")


if __name__ == "__main__":
    main()
