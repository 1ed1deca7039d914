import shapegrad as sg

TEXT = (
    "the ferry leaves at dawn and the gulls follow it out past the pier. "
    "by noon the fog has lifted, the nets are dry, and the harbour cat is asleep. "
    "at dusk the ferry comes home and the lamps go on along the quay."
)


class Corpus:
    def __init__(self, text, valid_fraction=0.25):
        self.itos = sorted(set(text))
        self.stoi = {ch: i for i, ch in enumerate(self.itos)}
        ids = self.encode(text)
        split = int(len(text) * (1 - valid_fraction))
        self.train, self.valid = ids[:split], ids[split:]

    def __len__(self):
        return len(self.itos)

    def encode(self, text):
        return sg.tensor([self.stoi[ch] for ch in text])


def windows(ids, streams, bptt):
    """Cut the text into parallel streams, and walk along them. The last window is short."""
    length = len(ids) // streams
    data = ids[: streams * length].reshape((streams, length))
    for start in range(0, length - 1, bptt):
        stop = min(start + bptt, length - 1)
        yield data[:, start:stop], data[:, start + 1 : stop + 1]
