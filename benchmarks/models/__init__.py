"""The models, written once: shapegrad and PyTorch spell nearly all of them alike."""

from typing import Any

import architectures

from models import convolutional, dense, recurrent, transformers
from models.library import Library


def build(library: Library, model: architectures.Model) -> Any:
    """A module that gives the output that the loss reads, or a list that starts with it."""
    match model:
        case architectures.Mlp(widths, activation):
            return dense.mlp(library, widths, activation)
        case architectures.Pinn():
            return dense.mlp(library, model.widths, "Tanh")
        case architectures.Heads():
            return dense.heads(library, model)
        case architectures.Gnn():
            return dense.gnn(library, model)
        case architectures.Cell():
            return recurrent.cell(library, model)
        case architectures.Lstm():
            return recurrent.lstm(library, model)
        case architectures.Gpt():
            return transformers.gpt(library, model)
        case architectures.Llama():
            return transformers.llama(library, model)
        case architectures.Encoder():
            return transformers.encoder(library, model)
        case architectures.Cnn():
            return convolutional.cnn(library, model)
        case architectures.ResNet():
            return convolutional.resnet(library, model)
        case architectures.ResNet18():
            return convolutional.resnet18(library, model)
        case architectures.MobileNet():
            return convolutional.mobilenet(library, model)
        case architectures.MobileNetV2():
            return convolutional.mobilenet_v2(library, model)
        case architectures.UNet():
            return convolutional.unet(library, model)
