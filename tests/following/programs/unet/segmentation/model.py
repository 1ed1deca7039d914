from shapegrad import Tensor, nn

from .blocks import DoubleConv, Up


class UNet(nn.Module):
    def __init__(self, in_channels: int, n_classes: int, features=(6, 10)):
        self.downs, self.ups = [], []
        for width in features:
            self.downs.append(DoubleConv(in_channels, width))
            in_channels = width
        self.pool = nn.MaxPool2d(2)
        channels = features[-1] * 2
        self.middle = DoubleConv(features[-1], channels)
        for width in reversed(features):
            self.ups.append(Up(channels, width))
            channels = width
        self.head = nn.Conv2d(features[0], n_classes, kernel_size=1)

    def __call__(self, x: Tensor) -> Tensor:
        skips = []
        for down in self.downs:
            x = down(x)
            skips.append(x)
            x = self.pool(x)
        x = self.middle(x)
        for up in self.ups:
            x = up(x, skips.pop())
        return self.head(x)
