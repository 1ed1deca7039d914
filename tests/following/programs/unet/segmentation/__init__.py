from .data import Rectangles
from .model import UNet

__all__ = ["Rectangles", "UNet"]
