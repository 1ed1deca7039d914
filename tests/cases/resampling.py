"""Rows for resizing, sampling at points, and pixel shuffles."""

from harness import Case, LayerCase

_IMAGE = (1, 2, 3, 4)

CASES = [
    Case("nn.interpolate(a, 7, mode='linear')", (2, 1, 3)),
    Case("nn.interpolate(a, (5, 2), None, 'bicubic', True)", _IMAGE),
    Case("nn.grid_sample(a, b, align_corners=False)", (2, 2, 2, 3), (2, 1, 3, 2)),
    Case("nn.grid_sample(a, b, 'bicubic', 'reflection', True)", (1, 1, 3, 4), (1, 2, 2, 2)),
    Case("nn.grid_sample(a, b, 'bilinear', 'border', False)", (1, 1, 2, 2, 3), (1, 2, 1, 2, 3)),
    Case("nn.affine_grid(a, (2, 1, 2, 3), False)", (2, 2, 3)),
    Case("nn.pixel_shuffle(a, 2)", (4, 2, 3)),
    Case("nn.pixel_unshuffle(a, 2)", (2, 1, 2, 4)),
]

LAYER_CASES = [
    LayerCase("Upsample(scale_factor=(1, 2), mode='nearest-exact')", _IMAGE),
    LayerCase("PixelShuffle(2)", (1, 4, 1, 2)),
    LayerCase("PixelUnshuffle(2)", (1, 1, 2, 4)),
]
