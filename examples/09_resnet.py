"""Loads ResNet-18's published weights, and fine-tunes a new head on a frozen trunk.

The weights are huggingface.co/timm/resnet18.a1_in1k (Ross Wightman, Apache 2.0), 47 MB. The new
task is the 8x8 digits of Alpaydin and Kaynak (UCI), which ship with scikit-learn.
"""

import argparse
from pathlib import Path
from typing import Generic, Literal as L, NewType, TypeAlias, TypeVar

import numpy as np
from huggingface_hub import hf_hub_download
from numpy.typing import NDArray
from sklearn.datasets import load_digits
from tqdm import tqdm

import shapegrad as sg
from shapegrad import Cpu, Dyn, Tensor, f32, i64, nn, optim

Batch = NewType("Batch", int)
B = TypeVar("B", bound=int)
In = TypeVar("In", bound=int)
Out = TypeVar("Out", bound=int)
P = TypeVar("P", bound=sg.Tape)

Maps: TypeAlias = Tensor[tuple[B, In, Dyn, Dyn], f32, Cpu, P]  # of any height and width


class Block(nn.Module, Generic[In, Out]):
    def __init__(self, inputs: In, outputs: Out, stride: int = 1) -> None:
        self.conv1 = nn.Conv2d(inputs, outputs, 3, stride, padding=1, bias=False)
        self.bn1 = nn.BatchNorm2d(outputs)
        self.conv2 = nn.Conv2d(outputs, outputs, 3, padding=1, bias=False)
        self.bn2 = nn.BatchNorm2d(outputs)
        self.downsample: nn.Sequential = nn.Sequential()
        if stride > 1:
            projection = nn.Conv2d(inputs, outputs, 1, stride, bias=False)
            self.downsample = nn.Sequential(projection, nn.BatchNorm2d(outputs))

    def __call__(self, x: Maps[B, In, P]) -> Maps[B, Out, P]:
        h = self.bn1(self.conv1(x)).relu()
        return (self.bn2(self.conv2(h)) + self.downsample(x)).relu()


class ResNet18(nn.Module, Generic[Out]):
    def __init__(self, classes: Out) -> None:
        self.conv1 = nn.Conv2d(3, 64, 7, stride=2, padding=3, bias=False)
        self.bn1 = nn.BatchNorm2d(64)
        self.layer1 = nn.Sequential(Block(64, 64), Block(64, 64))
        self.layer2 = nn.Sequential(Block(64, 128, stride=2), Block(128, 128))
        self.layer3 = nn.Sequential(Block(128, 256, stride=2), Block(256, 256))
        self.layer4 = nn.Sequential(Block(256, 512, stride=2), Block(512, 512))
        self.fc = nn.Linear(512, classes)

    def __call__(self, x: Maps[B, L[3], P]) -> Tensor[tuple[B, Out], f32, Cpu, P]:
        x = nn.max_pool2d(self.bn1(self.conv1(x)).relu(), 3, stride=2, padding=1)
        x = self.layer4(self.layer3(self.layer2(self.layer1(x))))
        return self.fc(x.mean(axis=(2, 3)))


def as_images(pixels: NDArray[np.float64]) -> Maps[Batch, L[3], sg.NoneTape]:
    n = Batch(len(pixels))
    grey = sg.tensor(pixels, shape=(n, 64), dtype=f32).reshape((n, 1, 8, 8)) / 4 - 2
    return nn.upscale2d(grey, 8, "bilinear").repeat(3, axis=1)


def loss_of(
    model: ResNet18[Out], pixels: NDArray[np.float64], digits: NDArray[np.int64]
) -> Tensor[tuple[()], f32, Cpu, sg.OwnedTape]:
    x = as_images(pixels).trace(requires_grad=False)  # a tape for the parameters' sake alone
    return nn.cross_entropy(model(x), sg.tensor(digits, shape=(x.shape[0],), dtype=i64))


def show_memory(title: str, loss: Tensor[tuple[()], f32, Cpu, sg.OwnedTape]) -> None:
    saved = sum(operation.saved_bytes for operation in sg.explain(loss).operations)
    gradients = loss.backward().stats.peak_bytes
    print(f"{title:<13} {saved:>12,} bytes saved for backward {gradients:>12,} bytes of gradients")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--weights", type=Path, help="a safetensors file, in place of downloading")
    parser.add_argument("--epochs", type=int, default=2)
    parser.add_argument("--images", type=int, default=1797)
    options = parser.parse_args()

    sg.seed(0)
    published = options.weights or hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors")
    model = ResNet18(10).eval()  # so that the norms keep their published statistics
    head = {"fc.weight": model.fc.weight, "fc.bias": model.fc.bias}
    model.load_state_dict(sg.load_tensors(published) | head)

    pixels, digits = load_digits(return_X_y=True)
    order = np.random.default_rng(0).permutation(len(pixels))[: options.images]
    held_out, training = order[: len(order) // 5], order[len(order) // 5 :]

    show_memory("whole model", loss_of(model, pixels[:32], digits[:32]))
    model.freeze().fc.unfreeze()
    show_memory("frozen trunk", loss_of(model, pixels[:32], digits[:32]))

    opt = optim.Adam(model, lr=1e-2)
    for epoch in range(options.epochs):
        batches = sg.data.batches(training, batch_size=32, shuffle=True)
        for (rows,) in tqdm(batches, desc=f"epoch {epoch + 1} of {options.epochs}"):
            opt.step(loss_of(model, pixels[rows], digits[rows]).backward())

    guesses = model(as_images(pixels[held_out])).argmax(axis=1).numpy()
    print(
        f"accuracy on {len(held_out)} held-out digits: {np.mean(guesses == digits[held_out]):.3f}"
    )


if __name__ == "__main__":
    main()
