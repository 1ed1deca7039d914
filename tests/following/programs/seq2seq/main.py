"""Reverse and capitalise words with a GRU encoder and an attention decoder."""

import random

from data import PAD, SRC_VOCAB, TRG_VOCAB, iterate, make_pair
from model import AttnDecoder, Encoder, Seq2Seq

import shapegrad as sg
from shapegrad import nn, optim

HPARAMS = {"emb_dim": 8, "enc_hid": 10, "dec_hid": 14}


def sequence_loss(logits, trg):
    flat = logits.reshape((-1, logits.shape[-1]))
    return nn.cross_entropy(flat, trg[:, 1:].reshape((-1,)), ignore_index=PAD)


def main():
    random.seed(5)
    sg.seed(5)
    pairs = [make_pair() for _ in range(19)]
    train_pairs, valid_pairs = pairs[:10], pairs[10:]
    model = Seq2Seq(Encoder(len(SRC_VOCAB), **HPARAMS), AttnDecoder(len(TRG_VOCAB), **HPARAMS))
    optimizer = optim.Adam(model, lr=0.01)

    for epoch in range(2):
        random.shuffle(train_pairs)
        for src, trg in iterate(train_pairs, batch_size=6):
            grads = sequence_loss(model(src.trace(), trg), trg).backward(wrt=model)
            grads.clip_norm(1.0)
            optimizer.step(grads)
        with sg.no_grad():
            src, trg = next(iterate(valid_pairs, len(valid_pairs)))
            logits = model(src, trg, teacher_forcing=0.0)
        guess = " ".join(TRG_VOCAB[i] for i in logits[0].argmax(axis=-1).tolist())
        print(f"epoch {epoch}: valid loss {sequence_loss(logits, trg).item():.3f}, {guess}")


if __name__ == "__main__":
    main()
