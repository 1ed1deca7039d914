"""Rows for windows along one and three axes, adaptive pooling, patches, and norms of channels."""

from harness import Case, LayerCase

LINES, IMAGES, VOLUMES = (2, 2, 7), (2, 2, 3, 5), (2, 2, 3, 4, 5)
ONE_LINE, ONE_IMAGE, ONE_VOLUME = (2, 5), (2, 3, 4), (2, 2, 3, 4)

CASES = [
    Case("nn.conv3d(a, b, c, (2, 1, 2), (1, 0, 1), (1, 2, 1))", VOLUMES, (3, 2, 2, 2, 3), (3,)),
    Case("nn.conv_transpose1d(a, b, c, 3, 1, 2, 2, 2)", ONE_LINE, (2, 2, 3), (4,)),
    Case(
        "nn.conv_transpose3d(a, b, None, (2, 1, 2), (1, 0, 0), (1, 0, 0))",
        ONE_VOLUME,
        (2, 1, 3, 1, 2),
    ),
    Case("nn.max_pool1d(a, 3, 2, 1, 2)", LINES),
    Case("nn.max_pool3d(a, (3, 2, 2), 2, (1, 0, 1), ceil_mode=True)", VOLUMES),
    Case("nn.avg_pool1d(a, 2, ceil_mode=True)", ONE_LINE),
    Case("nn.avg_pool3d(a, (3, 2, 2), 2, (1, 0, 1), True, False)", VOLUMES),
    Case("nn.adaptive_avg_pool1d(a, 9)", LINES),
    Case("nn.adaptive_avg_pool2d(a, (None, 3))", IMAGES),
    Case("nn.adaptive_avg_pool3d(a, (2, 1, 6))", VOLUMES),
    Case("nn.adaptive_max_pool1d(a, 2)", ONE_LINE),
    Case("nn.adaptive_max_pool2d(a, (4, 2))", IMAGES),
    Case("nn.adaptive_max_pool3d(a, (2, None, 3))", VOLUMES),
    Case("nn.unfold(a, (2, 3), (2, 1), (1, 0), (1, 2))", IMAGES),
    Case("nn.fold(a, (3, 4), 2, padding=(0, 1), stride=(1, 2))", (8, 6)),
    Case("nn.group_norm(a, 2, b, c)", (2, 4, 3), (4,), (4,)),
    Case("nn.instance_norm(a, weight=b)", IMAGES, (2,)),
    *(
        Case(
            f"nn.dropout{rank}d(a, 0.4, rng=sg.Rng(0))",
            shape,
            torch=f"a * kept({shape[:-rank] + (1,) * rank}, 0.4) / 0.6",
        )
        for rank, shape in ((1, (3, 4, 2)), (2, (6, 2, 2)), (3, (2, 3, 1, 2, 2)))
    ),
]

LAYER_CASES = [
    LayerCase(
        "Conv3d(2, 2, (1, 2, 3), padding='same', groups=2, padding_mode='reflect')", ONE_VOLUME
    ),
    LayerCase("ConvTranspose1d(2, 1, 4, 2, 1, bias=False)", LINES),
    LayerCase("ConvTranspose3d(2, 1, 2, (2, 1, 1), bias=False)", ONE_VOLUME),
    LayerCase("MaxPool1d(2)", ONE_LINE),
    LayerCase("MaxPool3d((1, 2, 2))", ONE_VOLUME),
    LayerCase("AvgPool1d(3, 2, 1)", LINES),
    LayerCase("AvgPool3d(2, divisor_override=3)", ONE_VOLUME),
    LayerCase("AdaptiveAvgPool1d(3)", ONE_LINE),
    LayerCase("AdaptiveAvgPool2d(1)", IMAGES),
    LayerCase("AdaptiveAvgPool3d((None, 2, 2))", ONE_VOLUME),
    LayerCase("AdaptiveMaxPool1d(1)", LINES),
    LayerCase("AdaptiveMaxPool2d((2, None))", ONE_IMAGE),
    LayerCase("AdaptiveMaxPool3d(1)", ONE_VOLUME),
    LayerCase("Unfold(2, stride=2)", ONE_IMAGE),
    LayerCase("Fold(3, 2)", (2, 4, 4)),
    LayerCase("BatchNorm3d(2, affine=False)", (2, 2, 2, 1, 3)),
    LayerCase("InstanceNorm1d(2)", ONE_LINE),
    LayerCase("InstanceNorm2d(2, affine=True, track_running_stats=True)", IMAGES),
    LayerCase("InstanceNorm3d(2, 0.1, None, track_running_stats=True)", ONE_VOLUME),
    LayerCase("Dropout1d(0.0)", ONE_LINE),
    LayerCase("Dropout2d(0.0)", (1, *ONE_IMAGE)),
    LayerCase("Dropout3d(0.0)", ONE_VOLUME),
]
