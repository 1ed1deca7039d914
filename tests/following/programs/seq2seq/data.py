import random

import shapegrad as sg

PAD, SOS, EOS = 0, 1, 2
SRC_VOCAB = ["<pad>", *"abcdefghij"]
TRG_VOCAB = ["<pad>", "<sos>", "<eos>", *"ABCDEFGHIJ"]


def make_pair():
    word = random.choices(SRC_VOCAB[1:], k=random.randint(2, 5))
    src = [SRC_VOCAB.index(ch) for ch in word]
    trg = [SOS] + [TRG_VOCAB.index(ch.upper()) for ch in reversed(word)] + [EOS]
    return src, trg


def pad(sequences):
    longest = max(len(s) for s in sequences)
    return sg.tensor([s + [PAD] * (longest - len(s)) for s in sequences])


def iterate(pairs, batch_size):
    for i in range(0, len(pairs), batch_size):
        src, trg = zip(*pairs[i : i + batch_size], strict=True)
        yield pad(src), pad(trg)
