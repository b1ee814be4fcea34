"""A training loop of your own: python own_loop.py SOURCE [EPOCHS]"""

import sys

import torch
from own_model import Gate, GateSettings
from torch.utils.data import DataLoader

import smtvqa

if __name__ == "__main__":
    source, epochs = sys.argv[1], int(sys.argv[2]) if sys.argv[2:] else 5
    train, val = smtvqa.dataset(source, "train"), smtvqa.dataset(source, "val")
    torch.manual_seed(0)
    model = Gate(GateSettings(), train.sizes)
    optimizer = torch.optim.AdamW(model.parameters(), lr=3e-3)

    for epoch in range(epochs):
        for batch, targets in DataLoader(train, 64, shuffle=True, collate_fn=train.collate):
            loss = torch.nn.functional.cross_entropy(model(batch).logits_BA, targets)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        with torch.no_grad():
            batches = DataLoader(val, 256, collate_fn=val.collate)
            given = torch.cat([model(batch).logits_BA.argmax(dim=1) for batch, _ in batches])
        print(f"epoch {epoch + 1}: {(given == val.targets).float().mean():.1%} on validation")
    print(val[0].question, train.answers[given[0]])
