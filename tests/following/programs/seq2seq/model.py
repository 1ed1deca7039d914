import random

from data import PAD

import shapegrad as sg
from shapegrad import nn


class Encoder(nn.Module):
    def __init__(self, vocab_size, emb_dim, enc_hid, dec_hid):
        self.embedding = nn.Embedding(vocab_size, emb_dim, padding_idx=PAD)
        self.rnn = nn.GRU(emb_dim, enc_hid, bidirectional=True)
        self.bridge = nn.Linear(2 * enc_hid, dec_hid)

    def __call__(self, src):
        memory, hidden = self.rnn(self.embedding(src))
        hidden = self.bridge(sg.concat([hidden[-2], hidden[-1]], axis=1)).tanh()
        return memory, hidden.unsqueeze(0)


class AttnDecoder(nn.Module):
    def __init__(self, vocab_size, emb_dim, enc_hid, dec_hid, attn_dim=7):
        self.embedding = nn.Embedding(vocab_size, emb_dim)
        self.w_query = nn.Linear(dec_hid, attn_dim)
        self.w_key = nn.Linear(2 * enc_hid, attn_dim, bias=False)
        self.v = nn.Linear(attn_dim, 1, bias=False)
        self.rnn = nn.GRU(emb_dim + 2 * enc_hid, dec_hid)
        self.out = nn.Linear(dec_hid + 2 * enc_hid, vocab_size)

    def __call__(self, token, hidden, memory, padding):
        energy = sg.tanh(self.w_query(hidden[-1]).unsqueeze(1) + self.w_key(memory))
        weights = self.v(energy).squeeze(2).masked_fill(padding, -1e9).softmax(axis=1)
        context = weights.unsqueeze(1) @ memory  # [batch, 1, 2 * enc_hid]
        embedded = self.embedding(token.unsqueeze(1))
        output, hidden = self.rnn(sg.concat([embedded, context], axis=2), hidden)
        return self.out(sg.concat([output, context], axis=2).squeeze(1)), hidden


class Seq2Seq(nn.Module):
    def __init__(self, encoder, decoder):
        self.encoder = encoder
        self.decoder = decoder

    def __call__(self, src, trg, teacher_forcing=0.5):
        memory, hidden = self.encoder(src)
        token, outputs = trg[:, 0], []
        for t in range(1, trg.shape[1]):
            logits, hidden = self.decoder(token.retaped(src), hidden, memory, src == PAD)
            outputs.append(logits)
            token = trg[:, t] if random.random() < teacher_forcing else logits.argmax(axis=-1)
        return sg.stack(outputs, axis=1)
