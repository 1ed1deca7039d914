"""The convolutional networks."""

import itertools
from typing import Any

from architectures import Cnn, MobileNet, MobileNetV2, ResNet, ResNet18, UNet

from models.library import Library

# Each stage's expansion, channels, number of blocks and first stride.
MOBILENET_V2_STAGES = [
    (1, 16, 1, 1),
    (6, 24, 2, 2),
    (6, 32, 3, 2),
    (6, 64, 4, 2),
    (6, 96, 3, 1),
    (6, 160, 3, 2),
    (6, 320, 1, 1),
]


def _conv_norm(
    nn: Any, inputs: int, outputs: int, size: int, stride: int = 1, groups: int = 1
) -> list[Any]:
    convolution = nn.Conv2d(inputs, outputs, size, stride, size // 2, groups=groups, bias=False)
    return [convolution, nn.BatchNorm2d(outputs)]


def _residual(nn: Any, layers: list[Any], skip: list[Any] | None = None) -> Any:
    module: Any = nn.Module

    class Residual(module):  # type: ignore[misc]
        def __init__(self) -> None:
            super().__init__()
            self.body = nn.Sequential(*layers)
            self.skip = nn.Sequential(*skip) if skip else nn.Identity()

        def __call__(self, x: Any) -> Any:
            return self.body(x) + self.skip(x)

    return Residual()


def _classifier(nn: Any, layers: list[Any], channels: int, classes: int) -> Any:
    """The layers, a mean over the image, and a linear layer."""
    module: Any = nn.Module

    class Network(module):  # type: ignore[misc]
        def __init__(self) -> None:
            super().__init__()
            self.layers, self.head = nn.Sequential(*layers), nn.Linear(channels, classes)

        def __call__(self, x: Any) -> Any:
            return self.head(self.layers(x).mean((2, 3)))

    return Network()


def _basic_block(nn: Any, inputs: int, outputs: int, stride: int = 1) -> list[Any]:
    first, second = _conv_norm(nn, inputs, outputs, 3, stride), _conv_norm(nn, outputs, outputs, 3)
    skip = _conv_norm(nn, inputs, outputs, 1, stride) if stride > 1 else None
    return [_residual(nn, [*first, nn.ReLU(), *second], skip), nn.ReLU()]


def _inverted_block(
    nn: Any, activation: Any, inputs: int, outputs: int, expansion: int, stride: int = 1
) -> Any:
    wide = expansion * inputs
    layers = [*_conv_norm(nn, inputs, wide, 1), activation()] if expansion > 1 else []
    layers += [*_conv_norm(nn, wide, wide, 3, stride, groups=wide), activation()]
    layers += _conv_norm(nn, wide, outputs, 1)
    return _residual(nn, layers) if (inputs, stride) == (outputs, 1) else nn.Sequential(*layers)


def cnn(library: Library, sizes: Cnn) -> Any:
    nn, layers = library.nn, []
    for inputs, outputs in itertools.pairwise((1, *sizes.channels)):
        layers += [nn.Conv2d(inputs, outputs, 3, padding=1), nn.BatchNorm2d(outputs)]
        layers += [nn.ReLU(), nn.MaxPool2d(2)]
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(sizes.features, sizes.classes))


def resnet(library: Library, sizes: ResNet) -> Any:
    nn, stages = library.nn, []
    for inputs, outputs in itertools.pairwise((3, *sizes.channels)):
        strided = _conv_norm(nn, inputs, outputs, 3, 2)
        stages.append(nn.Sequential(*strided, nn.ReLU(), *_basic_block(nn, outputs, outputs)))
    return _classifier(nn, stages, sizes.channels[-1], sizes.classes)


def resnet18(library: Library, sizes: ResNet18) -> Any:
    nn = library.nn
    layers = [*_conv_norm(nn, 3, 64, 7, 2), nn.ReLU(), nn.MaxPool2d(3, 2, 1)]
    for inputs, outputs in itertools.pairwise((64, 64, 64, 128, 128, 256, 256, 512, 512)):
        layers += _basic_block(nn, inputs, outputs, outputs // inputs)
    return _classifier(nn, layers, 512, sizes.classes)


def mobilenet(library: Library, sizes: MobileNet) -> Any:
    nn, channels = library.nn, sizes.channels
    layers = [*_conv_norm(nn, 3, channels, 3, 2), nn.SiLU()]
    for _ in range(sizes.blocks):
        layers.append(_inverted_block(nn, nn.SiLU, channels, channels, sizes.expansion))
    return _classifier(nn, layers, channels, sizes.classes)


def mobilenet_v2(library: Library, sizes: MobileNetV2) -> Any:
    nn, inputs = library.nn, 32
    layers = [*_conv_norm(nn, 3, inputs, 3, 2), nn.ReLU6()]
    for expansion, outputs, blocks, first_stride in MOBILENET_V2_STAGES:
        for stride in [first_stride] + [1] * (blocks - 1):
            layers.append(_inverted_block(nn, nn.ReLU6, inputs, outputs, expansion, stride))
            inputs = outputs
    layers += [*_conv_norm(nn, inputs, 1280, 1), nn.ReLU6()]
    return _classifier(nn, layers, 1280, sizes.classes)


def unet(library: Library, sizes: UNet) -> Any:
    nn, narrow, wide = library.nn, sizes.channels, 2 * sizes.channels
    module: Any = nn.Module

    def block(inputs: int, outputs: int, stride: int = 1) -> Any:
        layers = []
        for channels, step in ((inputs, stride), (outputs, 1)):
            layers.append(nn.Conv2d(channels, outputs, 3, step, 1))
            layers += [nn.GroupNorm(sizes.groups, outputs), nn.SiLU()]
        return nn.Sequential(*layers)

    class Network(module):  # type: ignore[misc]
        def __init__(self) -> None:
            super().__init__()
            self.encoder, self.middle = block(3, narrow), block(narrow, wide, stride=2)
            self.up = nn.ConvTranspose2d(wide, narrow, 4, 2, 1)
            self.decoder, self.head = block(wide, narrow), nn.Conv2d(narrow, 3, 1)

        def __call__(self, x: Any) -> Any:
            skip = self.encoder(x)
            joined = library.functions.concat([self.up(self.middle(skip)), skip], 1)
            return self.head(self.decoder(joined))

    return Network()
