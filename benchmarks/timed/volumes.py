"""Windows along one and three axes, adaptive pooling, patches, and what works on channels."""

from timed.operation import IMAGES, Operation, with_and_without_backward

LINES, VOLUMES = [(32, 64, 1000)], [(4, 16, 16, 32, 32)]

_FORWARD = [
    Operation("nn.conv3d(a, b, None, 1, 1)", [*VOLUMES, (16, 16, 3, 3, 3)]),
    Operation("nn.conv3d(a, b, None, 2, 1)", [*VOLUMES, (32, 16, 3, 3, 3)]),
    Operation("nn.conv3d(a, b, None, 1, 1)", [(4, 1, 32, 32, 32), (8, 1, 3, 3, 3)]),
    Operation("nn.conv_transpose1d(a, b, None, 2, 1)", [*LINES, (64, 32, 4)]),
    Operation("nn.conv_transpose3d(a, b, None, 2)", [(4, 32, 8, 16, 16), (32, 16, 2, 2, 2)]),
    Operation("nn.max_pool1d(a, 2)", LINES),
    Operation("nn.max_pool3d(a, 2)", VOLUMES),
    Operation("nn.avg_pool3d(a, 2)", VOLUMES),
    Operation("nn.adaptive_avg_pool2d(a, 1)", [(32, 512, 7, 7)]),
    Operation("nn.adaptive_avg_pool2d(a, 7)", [(32, 64, 30, 30)]),
    Operation("nn.instance_norm(a)", IMAGES),
    Operation("nn.dropout2d(a)", IMAGES),
    Operation("nn.unfold(a, 3, padding=1)", [(8, 64, 28, 28)]),
]
OPERATIONS = with_and_without_backward(_FORWARD)
