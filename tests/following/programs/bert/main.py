"""Pretrain a tiny BERT encoder to fill in masked tokens of padded sentences."""

import numpy as np
from modeling import MaskedLM

import shapegrad as sg
from shapegrad import optim

PAD_ID, MASK_ID = 0, 1
CONFIG = {
    "vocab_size": 37,
    "max_positions": 16,
    "hidden_size": 15,
    "intermediate_size": 28,
    "num_heads": 3,
    "num_layers": 2,
    "dropout": 0.1,
}


def collate(sentences, mask_prob=0.3):
    ids = np.full((len(sentences), max(map(len, sentences))), PAD_ID)
    for row, sentence in enumerate(sentences):
        ids[row, : len(sentence)] = sentence
    ids = sg.tensor(ids)
    attention_mask = ids != PAD_ID
    chosen = (sg.rand(ids.shape) < mask_prob) & attention_mask
    return ids.masked_fill(chosen, MASK_ID), attention_mask, sg.where(chosen, ids, -100)


if __name__ == "__main__":
    sg.seed(13)
    rng = np.random.default_rng(13)
    corpus = [rng.integers(2, CONFIG["vocab_size"], rng.integers(7, 13)) for _ in range(22)]
    train, held_out = corpus[:16], corpus[16:]
    model = MaskedLM(CONFIG)
    optimizer = optim.AdamW(model, lr=optim.linear(5e-3, steps=6, warmup=1))

    for epoch in range(2):
        model.train()
        for i in range(0, len(train), 6):
            input_ids, attention_mask, labels = collate(train[i : i + 6])
            loss = model(input_ids.trace(), attention_mask, labels=labels)["loss"]
            optimizer.step(loss.backward(wrt=model))

        model.eval()
        *inputs, labels = collate(held_out)
        with sg.no_grad():
            logits = model(*inputs)["logits"]
        masked = labels != -100
        correct = (logits[masked].argmax(axis=-1) == labels[masked]).sum().item()
        print(f"epoch {epoch}: loss {loss.item():.3f}, {correct}/{masked.sum().item()} recovered")
