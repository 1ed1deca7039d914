"""Losses, distances, resizing and sampling."""

from timed.operation import IMAGES, SQUARE, Operation, with_and_without_backward

_EMBEDDINGS = (1024, 256)
_SPEECH = (
    "a = a.log_softmax(-1); labels = lib.randint(1, 32, (32, 40)); "
    "frames, lengths = lib.full((32,), 200), lib.full((32,), 40)"
)
_WARP = "b = nn.affine_grid(lib.eye(2, 3) + b * 0.1, a.shape, False).contiguous()"

_FORWARD = [
    Operation("nn.nll_loss(a, ids)", SQUARE),
    Operation("nn.binary_cross_entropy(a, b)", SQUARE * 2, setup="a, b = a.sigmoid(), b.sigmoid()"),
    Operation("nn.gaussian_nll_loss(a, b, c)", [_EMBEDDINGS] * 3, setup="c = c.exp()"),
    Operation("nn.triplet_margin_loss(a, b, c)", [_EMBEDDINGS] * 3),
    Operation("nn.ctc_loss(a, labels, frames, lengths)", [(200, 32, 32)], setup=_SPEECH),
    Operation("nn.normalize(a)", [_EMBEDDINGS]),
    Operation("nn.cosine_similarity(a, b)", [_EMBEDDINGS] * 2),
    Operation("nn.cdist(a, b)", [_EMBEDDINGS] * 2, "lib.cdist(a, b)"),
    Operation("nn.cdist(a, b)", [(4, 512, 3)] * 2, "lib.cdist(a, b)"),
    Operation("nn.interpolate(a, None, 2, 'linear')", [(32, 64, 500)]),
    Operation("nn.interpolate(a, 224, None, 'bicubic')", [(8, 3, 300, 300)]),
    Operation("nn.grid_sample(a, b, align_corners=False)", [*IMAGES, (32, 2, 3)], setup=_WARP),
    Operation("nn.affine_grid(a, (32, 3, 64, 64), False)", [(32, 2, 3)]),
    Operation("nn.pixel_shuffle(a, 2)", IMAGES),
]
OPERATIONS = with_and_without_backward(_FORWARD)
