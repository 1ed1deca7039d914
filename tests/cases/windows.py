"""Rows for convolution, pooling and resizing."""

from harness import Case

from cases._arguments import FILTERS, IMAGES

CASES = [
    *(
        Case(f"nn.conv2d(a, b, c, {x})", IMAGES, FILTERS, (6,))
        for x in (
            "",
            "padding=1",
            "stride=2, padding=(3, 0)",
            "stride=(1, 3), dilation=2",
            "padding='valid'",
        )
    ),
    Case(
        "nn.conv2d(a, b, padding='same', dilation=(2, 1))",
        (1, 2, 4, 5),
        (3, 2, 3, 2),
        torch="F.conv2d(F.pad(a, (0, 1, 2, 2)), b, dilation=(2, 1))",
    ),
    Case("nn.conv2d(a, b, c, groups=2)", IMAGES, (6, 2, 2, 2), (6,)),
    Case("nn.conv2d(a, b, stride=2, padding=1, groups=4)", IMAGES, (4, 1, 3, 3)),
    Case("nn.conv2d(a, b)", (2, 3, 3), (3, 2, 1, 1)),
    Case("nn.conv2d(a, b, c)", (0, 2, 3, 3), (3, 2, 2, 2), (3,)),
    *(
        Case(f"nn.conv1d(a, b, c, {x})", (2, 4, 9), (2, 4, 3), (2,))
        for x in ("", "2, 3, 2", "padding='same'")
    ),
    Case("nn.conv1d(a, b, stride=(2,), groups=2)", (4, 9), (6, 2, 2)),
    *(
        Case(f"nn.conv_transpose2d(a, b, c, {x})", (2, 2, 3, 4), (2, 3, 3, 2), (3,))
        for x in (
            "",
            "stride=2, padding=1, output_padding=1",
            "stride=(3, 1), dilation=2, output_padding=(2, 1)",
        )
    ),
    Case("nn.conv_transpose2d(a, b, stride=2, groups=2)", (4, 2, 3), (4, 3, 2, 2)),
    *(
        Case(f"nn.{kind}_pool2d(a, {x})", (2, 2, 5, 6), torch=f"{sign}F.max_pool2d({sign}a, {x})")
        for kind, sign in (("max", ""), ("min", "-"))
        for x in (
            "2",
            "3, 2, 1",
            "(2, 3), stride=1, dilation=2",
            "2, padding=1, ceil_mode=True",
            "3, 2, ceil_mode=True",
        )
    ),
    Case("nn.max_pool2d(a, 2)", (2, 4, 4)),
    Case("nn.max_pool2d(a, 2)", (0, 2, 4, 4)),
    *(
        Case(f"nn.avg_pool2d(a, {x})", (2, 2, 5, 6))
        for x in (
            "2",
            "3, 2, 1",
            "3, 2, 1, count_include_pad=False",
            "3, 2, 1, ceil_mode=True",
            "(2, 4), ceil_mode=True",
            "2, divisor_override=3",
        )
    ),
    *(
        Case(
            f"nn.upscale2d(a, {x}, mode='{mode}')",
            (2, 2, 3, 4),
            torch=f"F.interpolate(a, {x}, mode='{mode}')",
        )
        for mode in ("nearest", "bilinear")
        for x in ("scale_factor=2", "scale_factor=(1, 3)", "size=(7, 5)", "size=2")
    ),
    *(
        Case(
            f"nn.upscale2d(a, {factor}, '{mode}')",
            (1, 2, 3, 4),
            torch=f"F.interpolate(a, None, {factor}, '{mode}')",
            static="L[1], L[2], Dyn, Dyn",
        )
        for factor in (1.7, 1.1, 2.2)
        for mode in ("nearest", "bilinear")
    ),
    Case(
        "nn.upscale2d(a, size=(1, 9), mode='bilinear', align_corners=True)",
        (2, 3, 4),
        torch="F.interpolate(a[None], (1, 9), mode='bilinear', align_corners=True)[0]",
    ),
]
