from dataclasses import dataclass


@dataclass
class ViTConfig:
    image_size: int = 12
    patch_size: int = 4
    channels: int = 3
    dim: int = 24
    depth: int = 4
    heads: int = 4
    mlp_ratio: float = 1.5
    num_classes: int = 7
    dropout: float = 0.1

    @property
    def num_patches(self):
        return (self.image_size // self.patch_size) ** 2
