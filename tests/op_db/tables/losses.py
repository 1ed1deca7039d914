import math

import shapegrad as sg
from shapegrad import nn

from ._adapting import reduced


def _classes_last(loss):
    def adapter(scores, target, **options):
        if scores.ndim > 2 and target.ndim == scores.ndim:
            target = sg.moveaxis(target, 1, -1)
        return loss(sg.moveaxis(scores, 1, -1) if scores.ndim > 2 else scores, target, **options)

    return adapter


def _ctc_loss(log_probs, *args, **options):
    """PyTorch's gradient is that of the logits. The samples are normalised, so no value changes."""
    return nn.ctc_loss(log_probs.log_softmax(), *args, **options)


def _reducing(losses):
    return lambda *args, reduction="mean", **options: reduced(losses(*args, **options), reduction)


def _poisson(x, target, log_input, full, eps=1e-8):
    losses = x.exp() - target * x if log_input else x - target * (x + eps).log()
    large = target.clip(1)
    stirling = large * large.log() - large + (2 * math.pi * large).log() / 2
    return losses + sg.where(target > 1, stirling, 0) if full else losses


def _multi_margin(scores, target, p=1, margin=1.0, weight=None):
    scores = scores.reshape((target.size, -1))
    is_target = target.flatten().one_hot(scores.shape[1], sg.bool_)
    hinges = (margin - scores[is_target][:, None] + scores).relu() ** p
    losses = hinges.masked_fill(is_target, 0).mean(1).reshape(target.shape)
    return losses if weight is None else losses * weight[target]


def _cosine_embedding(a, b, target, margin):
    cosine = nn.cosine_similarity(a, b, -1)
    return sg.where(target == 1, 1 - cosine, sg.where(target == -1, (cosine - margin).relu(), 0))


def _hinge_embedding(x, target, margin=1.0):
    return sg.where(target != -1, x, 0) + sg.where(target != 1, (margin - x).relu(), 0)


DIRECT = {
    "nn.functional.cross_entropy": _classes_last(nn.cross_entropy),
    "nn.functional.nll_loss": _classes_last(nn.nll_loss),
    "nn.functional.binary_cross_entropy": nn.binary_cross_entropy,
    "nn.functional.binary_cross_entropy_with_logits": nn.bce_with_logits,
    "nn.functional.mse_loss": nn.mse_loss,
    "nn.functional.l1_loss": nn.l1_loss,
    "nn.functional.smooth_l1_loss": nn.smooth_l1_loss,
    "nn.functional.huber_loss": nn.huber_loss,
    "nn.functional.kl_div": nn.kl_div,
    "nn.functional.gaussian_nll_loss": nn.gaussian_nll_loss,
    "nn.functional.triplet_margin_loss": nn.triplet_margin_loss,
    "nn.functional.ctc_loss": _ctc_loss,
}

COMPOSED = {
    "nn.functional.soft_margin_loss": _reducing(lambda x, sign: (-x * sign).softplus()),
    "nn.functional.margin_ranking_loss": _reducing(
        lambda a, b, sign, margin: (margin - sign * (a - b)).relu()
    ),
    "nn.functional.multilabel_soft_margin_loss": nn.bce_with_logits,
    "nn.functional.multi_margin_loss": _reducing(_multi_margin),
    "nn.functional.hinge_embedding_loss": _reducing(_hinge_embedding),
    "nn.functional.cosine_embedding_loss": _reducing(_cosine_embedding),
    "nn.functional.poisson_nll_loss": _reducing(_poisson),
}
