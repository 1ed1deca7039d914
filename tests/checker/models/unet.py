"""A U-Net from the functions in `nn`, generic in its channels, dtype, device and tape."""

from typing import Final, Generic, Literal as L, TypeVar, assert_type

import shapegrad as sg
from shapegrad import Div, Mul, Tensor, f64, nn

B = TypeVar("B", bound=int)
C = TypeVar("C", bound=int)
H = TypeVar("H", bound=int)
W = TypeVar("W", bound=int)
Out = TypeVar("Out", bound=int)
E = TypeVar("E", bound=sg.Float)
D = TypeVar("D", bound=sg.Device)
P = TypeVar("P", bound=sg.Tape)

KERNEL: Final = 3


class Conv(nn.Module, Generic[C, Out, E, D]):
    def __init__(self, inputs: C, outputs: Out, dtype: type[E], device: D) -> None:
        self.weight: nn.Parameter[tuple[Out, C, L[3], L[3]], E, D] = nn.Parameter(
            sg.randn((outputs, inputs, KERNEL, KERNEL), dtype, device)
        )

    def __call__(
        self, x: Tensor[tuple[B, C, H, W], E, D, P]
    ) -> Tensor[tuple[B, Out, H, W], E, D, P]:
        out = nn.conv2d(x, self.weight, padding=KERNEL // 2)
        return nn.batch_norm(out, None, None, training=True).relu()


class UNet(nn.Module, Generic[C, E, D]):
    def __init__(self, width: C, dtype: type[E], device: D) -> None:
        self.first: Conv[L[1], C, E, D] = Conv(1, width, dtype, device)
        self.middle = Conv(width, 2 * width, dtype, device)
        self.last = Conv(3 * width, 1, dtype, device)

    def __call__(
        self, x: Tensor[tuple[B, L[1], Mul[L[2], H], Mul[L[2], W]], E, D, P]
    ) -> Tensor[tuple[B, Mul[L[2], H], Mul[L[2], W]], E, D, P]:
        skip = self.first(x)
        coarse = self.middle(nn.max_pool2d(skip, 2))
        return self.last(sg.concat([skip, nn.upscale2d(coarse, 2)], axis=1))[:, 0]


def shrunk(
    x: Tensor[tuple[B, C, H, W], E, D, P],
) -> Tensor[tuple[B, C, Div[H, L[4]], Div[W, L[4]]], E, D, P]:
    return nn.avg_pool2d(nn.max_pool2d(x, 2), 2)


def main() -> None:
    device = sg.Reference()
    model = UNet(4, f64, device)
    images = sg.randn((2, 1, 8, 10), f64, device)
    assert_type(model(images), Tensor[tuple[L[2], L[8], L[10]], f64, sg.Reference])  # exact
    assert_type(shrunk(images).flatten(1), Tensor[tuple[L[2], L[4]], f64, sg.Reference])  # exact
    assert (model(images).shape, shrunk(images).shape) == ((2, 8, 10), (2, 1, 2, 2))


if __name__ == "__main__":
    main()
