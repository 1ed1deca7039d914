import shapegrad as sg
from shapegrad import nn


def patchify(images, p):
    b, c, h, w = images.shape
    x = images.reshape((b, c, h // p, p, w // p, p))
    return x.permute((0, 2, 4, 3, 5, 1)).reshape((b, -1, p * p * c))


class Attention(nn.Module):
    def __init__(self, dim, heads):
        self.heads = heads
        self.qkv = nn.Linear(dim, dim * 3, bias=False)
        self.proj = nn.Linear(dim, dim)

    def __call__(self, x):
        B, N, C = x.shape
        qkv = self.qkv(x).reshape((B, N, 3, self.heads, C // self.heads)).permute((2, 0, 3, 1, 4))
        out = nn.attention(qkv[0], qkv[1], qkv[2])
        return self.proj(out.transpose(1, 2).reshape((B, N, C)))


class Block(nn.Module):
    def __init__(self, cfg):
        hidden = int(cfg.dim * cfg.mlp_ratio)
        self.norm1, self.norm2 = nn.LayerNorm(cfg.dim), nn.LayerNorm(cfg.dim)
        self.attn = Attention(cfg.dim, cfg.heads)
        self.mlp = nn.Sequential(
            nn.Linear(cfg.dim, hidden),
            nn.GELU(),
            nn.Dropout(cfg.dropout),
            nn.Linear(hidden, cfg.dim),
        )

    def __call__(self, x):
        x = x + self.attn(self.norm1(x))
        return x + self.mlp(self.norm2(x))


class ViT(nn.Module):
    def __init__(self, cfg):
        self.cfg = cfg
        self.embed = nn.Linear(cfg.channels * cfg.patch_size**2, cfg.dim)
        self.cls_token = nn.Parameter(sg.zeros((1, 1, cfg.dim)))
        self.pos_embed = nn.Parameter(sg.randn((1, cfg.num_patches + 1, cfg.dim)) * 0.02)
        self.blocks = nn.Sequential(*[Block(cfg) for _ in range(cfg.depth)])
        self.norm = nn.LayerNorm(cfg.dim)
        self.head = nn.Linear(cfg.dim, cfg.num_classes)

    def __call__(self, images):
        x = self.embed(patchify(images, self.cfg.patch_size))
        cls = self.cls_token.broadcast_to((x.shape[0], 1, self.cfg.dim))
        x = sg.concat((cls, x), axis=1) + self.pos_embed
        return self.head(self.norm(self.blocks(x))[:, 0])
