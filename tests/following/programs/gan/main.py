"""A DCGAN that learns to draw soft blobs."""

import numpy as np

import shapegrad as sg
from shapegrad import nn, optim

image_size = 16
channels = 1
latent_dim = 10
g_width = 6
d_width = 7
batch_size = 8
num_epochs = 2
num_images = 21

sg.seed(7)
np.random.seed(7)


def init_weights(m):
    if isinstance(m, (nn.Conv2d, nn.ConvTranspose2d)):
        m.weight.assign(0.02 * sg.randn(m.weight.shape))
    elif isinstance(m, nn.BatchNorm2d):
        m.weight.assign(1 + 0.02 * sg.randn_like(m.weight))


class Generator(nn.Module):
    def __init__(self):
        super().__init__()
        self.net = nn.Sequential(
            nn.ConvTranspose2d(latent_dim, g_width * 2, 4, 1, 0, bias=False),  # 4 x 4
            nn.BatchNorm2d(g_width * 2),
            nn.ReLU(),
            nn.ConvTranspose2d(g_width * 2, g_width, 4, 2, 1, bias=False),  # 8 x 8
            nn.BatchNorm2d(g_width),
            nn.ReLU(),
            nn.ConvTranspose2d(g_width, channels, 4, 2, 1, bias=False),  # 16 x 16
            nn.Tanh(),
        )

    def __call__(self, z):
        return self.net(z.reshape((*z.shape, 1, 1)))


class Discriminator(nn.Module):
    def __init__(self):
        super().__init__()

        def halve(c_in, c_out, normalize=True):
            layers = [nn.Conv2d(c_in, c_out, 4, stride=2, padding=1)]
            if normalize:
                layers.append(nn.BatchNorm2d(c_out))
            return [*layers, nn.LeakyReLU(0.2)]

        self.net = nn.Sequential(
            *halve(channels, d_width, normalize=False),
            *halve(d_width, d_width * 2),
        )
        side = image_size // 2**2
        self.score = nn.Linear(d_width * 2 * side**2, 1)

    def __call__(self, img):
        return self.score(self.net(img).flatten(1)).squeeze(1)


def make_grid(images, per_row):
    n, c, h, w = images.shape
    rows = n // per_row
    grid = images.reshape((rows, per_row, c, h, w)).permute((2, 0, 3, 1, 4))
    return grid.reshape((c, rows * h, per_row * w))


# Real data: one Gaussian blob in each image, scaled to [-1, 1].
yy, xx = np.mgrid[:image_size, :image_size]
centres = np.random.uniform(4, image_size - 4, size=(num_images, 2))
blobs = np.array([np.exp(-((xx - cx) ** 2 + (yy - cy) ** 2) / 8) for cx, cy in centres])
dataset = (2 * blobs[:, None] - 1).astype("float32")

G, D = Generator(), Discriminator()
G.apply(init_weights)
D.apply(init_weights)
opt_g = optim.Adam(G, lr=2e-4, betas=(0.5, 0.999))
opt_d = optim.Adam(D, lr=2e-4, betas=(0.5, 0.999))
criterion = nn.bce_with_logits
fixed_z = sg.randn((15, latent_dim))
history = {"d": [], "g": []}
snapshots = []

for epoch in range(num_epochs):
    for (rows,) in sg.data.batches(dataset, batch_size=batch_size, shuffle=True):
        real = sg.tensor(rows)
        n = real.shape[0]
        is_real, is_fake = sg.full((n,), 0.9), sg.zeros((n,))
        fake = G(sg.randn((n, latent_dim)).trace())

        # Discriminator
        loss_real = criterion(D(real.trace()), is_real)
        loss_fake = criterion(D(fake.detach().trace()), is_fake)
        loss_d = (loss_real + loss_fake) / 2
        opt_d.step(loss_d.backward(wrt=D))

        # Generator
        verdict = D(fake)
        loss_g = criterion(verdict, sg.ones_like(verdict))
        opt_g.step(loss_g.backward(wrt=G))

        history["d"].append(loss_d.item())
        history["g"].append(loss_g.item())

    G.eval()
    with sg.no_grad():
        snapshots.append(make_grid(G(fixed_z), per_row=5).numpy().transpose(1, 2, 0))
    G.train()
    print(f"[{epoch + 1}/{num_epochs}] D {history['d'][-1]:.4f} G {history['g'][-1]:.4f}")

print("change between epochs:", np.abs(snapshots[-1] - snapshots[0]).mean())
