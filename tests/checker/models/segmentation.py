"""A U-Net that segments discs and squares, generic in batch, channels, height and width."""

from typing import Generic, Literal as L, TypeVar

import shapegrad as sg
from shapegrad import Cpu, Div, Mul, Tensor, f32, i64, nn, optim

B = TypeVar("B", bound=int)
H = TypeVar("H", bound=int)
W = TypeVar("W", bound=int)
C = TypeVar("C", bound=int)
K = TypeVar("K", bound=int)
In = TypeVar("In", bound=int)
Out = TypeVar("Out", bound=int)
T = TypeVar("T", bound=sg.Tape)

Image = Tensor[tuple[B, C, H, W], f32, Cpu, T]


class DoubleConv(nn.Module, Generic[In, Out]):
    def __init__(self, inputs: In, outputs: Out) -> None:
        self.net = nn.Sequential(
            nn.Conv2d(inputs, outputs, 3, padding=1, bias=False),
            nn.BatchNorm2d(outputs),
            nn.ReLU(),
            nn.Conv2d(outputs, outputs, 3, padding="same", bias=False),
            nn.GroupNorm(2, outputs),
            nn.ReLU(),
        )

    def __call__(self, x: Image[B, In, H, W, T]) -> Image[B, Out, H, W, T]:
        return self.net(x)


class Down(nn.Module, Generic[In, Out]):
    def __init__(self, inputs: In, outputs: Out) -> None:
        self.pool = nn.MaxPool2d(2)
        self.conv = DoubleConv(inputs, outputs)

    def __call__(self, x: Image[B, In, H, W, T]) -> Image[B, Out, Div[H, L[2]], Div[W, L[2]], T]:
        return self.conv(self.pool(x))


class Up(nn.Module, Generic[In, Out]):
    def __init__(self, inputs: In, outputs: Out) -> None:
        self.up = nn.ConvTranspose2d(inputs, outputs, 2, stride=2)
        self.conv = DoubleConv(2 * outputs, outputs)

    def __call__(
        self, x: Image[B, In, H, W, T], skip: Image[B, Out, Mul[L[2], H], Mul[L[2], W], T]
    ) -> Image[B, Out, Mul[L[2], H], Mul[L[2], W], T]:
        return self.conv(sg.concat([skip, self.up(x)], axis=1))


class UNet(nn.Module, Generic[In, C, K]):
    def __init__(self, inputs: In, width: C, classes: K) -> None:
        self.stem = DoubleConv(inputs, width)
        self.down1 = Down(width, 2 * width)
        self.down2 = Down(2 * width, 4 * width)
        self.up1 = Up(4 * width, 2 * width)
        self.up2 = Up(2 * width, width)
        self.head = nn.Conv2d(width, classes, 1)

    def __call__(
        self, x: Image[B, In, Mul[L[4], H], Mul[L[4], W], T]
    ) -> Image[B, K, Mul[L[4], H], Mul[L[4], W], T]:
        x1 = self.stem(x)
        x2 = self.down1(x1)
        x3 = self.down2(x2)
        y = self.up1(x3, x2)
        y = self.up2(y, x1)
        return self.head(y)


def dice_ce(
    logits: Image[B, K, H, W, T], labels: Tensor[tuple[B, H, W], i64]
) -> Tensor[tuple[()], f32, Cpu, T]:
    ce = nn.cross_entropy(logits.permute((0, 2, 3, 1)), labels)
    probs = logits.softmax(axis=1)
    target = sg.one_hot(labels, logits.shape[1]).permute((0, 3, 1, 2))
    overlap = (probs * target).sum(axis=(0, 2, 3))
    total = (probs + target).sum(axis=(0, 2, 3))
    dice = (2 * overlap + 1) / (total + 1)
    return ce + 1 - dice.mean()


def make_batch(
    n: B, height: H, width: W
) -> tuple[Tensor[tuple[B, L[1], H, W]], Tensor[tuple[B, H, W], i64]]:
    ys, xs = sg.arange(height).astype(f32), sg.arange(width).astype(f32)
    cy, cx = sg.rand((2, n, 1, 1)) * height, sg.rand((2, n, 1, 1)) * width
    dy, dx = ys[None, None, :, None] - cy, xs[None, None, None, :] - cx
    disc = dy[0] ** 2 + dx[0] ** 2 < 16
    square = sg.maximum(dy[1].abs(), dx[1].abs()) < 3
    labels = sg.where(square, 2, disc.astype(i64))
    images = labels.astype(f32) + 0.3 * sg.randn((n, height, width))
    return images.unsqueeze(1), labels


def main() -> None:
    sg.seed(0)
    model = UNet(1, 4, 3)
    opt = optim.Adam(model, lr=1e-2)
    losses = []
    for _ in range(30):
        images, labels = make_batch(8, 16, 24)
        loss = dice_ce(model(images.trace()), labels)
        opt.step(loss.backward(wrt=model))
        losses.append(loss.item())
    assert losses[-1] < losses[0]

    images, labels = make_batch(2, 32, 20)
    guesses = model.eval()(images).argmax(axis=1)
    accuracy = (guesses == labels).astype(f32).mean().item()
    print(f"loss {losses[0]:.3f} -> {losses[-1]:.3f}, pixel accuracy {accuracy:.3f}")


if __name__ == "__main__":
    main()
