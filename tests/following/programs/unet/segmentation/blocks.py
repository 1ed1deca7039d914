import shapegrad as sg
from shapegrad import Tensor, nn


class DoubleConv(nn.Sequential):
    def __init__(self, in_ch: int, out_ch: int):
        super().__init__(
            nn.Conv2d(in_ch, out_ch, 3, padding=1),
            nn.GroupNorm(2, out_ch),
            nn.ReLU(),
            nn.Conv2d(out_ch, out_ch, 3, padding="same"),
            nn.ReLU(),
        )


class Up(nn.Module):
    def __init__(self, in_ch: int, out_ch: int):
        self.up = nn.ConvTranspose2d(in_ch, out_ch, kernel_size=2, stride=2)
        self.conv = DoubleConv(out_ch * 2, out_ch)

    def __call__(self, x: Tensor, skip: Tensor) -> Tensor:
        x = self.up(x)
        if x.shape[2:] != skip.shape[2:]:  # pooling rounded an odd size down
            x = nn.upscale2d(x, size=skip.shape[2:], mode="bilinear")
        return self.conv(sg.concat([skip, x], axis=1))
