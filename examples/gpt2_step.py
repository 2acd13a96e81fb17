"""A training step of GPT-2 small, before and after `hilt.torch.convert`, in f32 and under bf16 autocast."""

import copy
import functools

import torch
from comparing import check, is_small, race
from torch import nn
from torch.nn import functional

import hilt.torch

HEAD = 64


class Block(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.norm, self.qkv, self.mix = nn.LayerNorm(width), nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.mlp = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, 4 * width), nn.GELU("tanh"), nn.Linear(4 * width, width)
        )

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        q, k, v = (part.unflatten(2, (-1, HEAD)).transpose(1, 2) for part in self.qkv(self.norm(x)).chunk(3, 2))
        x = x + self.mix(functional.scaled_dot_product_attention(q, k, v, is_causal=True).transpose(1, 2).flatten(2))
        return x + self.mlp(x)


class GPT2(nn.Module):
    def __init__(self, words: int, places: int, width: int, layers: int) -> None:
        super().__init__()
        self.words, self.places = nn.Embedding(words, width), nn.Embedding(places, width)
        self.blocks = nn.Sequential(*(Block(width) for _ in range(layers)), nn.LayerNorm(width))
        self.head = nn.Linear(width, words, bias=False)
        self.head.weight = self.words.weight
        for parameter in self.parameters():
            if parameter.ndim == 2:
                nn.init.normal_(parameter, std=0.02)

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        """The loss of predicting each token from those before it."""
        logits = self.head(self.blocks(self.words(tokens[:, :-1]) + self.places.weight))
        return functional.cross_entropy(logits.flatten(0, 1), tokens[:, 1:].flatten())


def backward(model: GPT2, tokens: torch.Tensor, is_mixed: bool) -> torch.Tensor:
    model.zero_grad()
    with torch.autocast(tokens.device.type, torch.bfloat16, is_mixed):
        loss = model(tokens)
    loss.backward()
    return loss


def train(model: GPT2, optimizer: torch.optim.Optimizer, tokens: torch.Tensor, is_mixed: bool, steps: int) -> None:
    for _ in range(steps):
        loss = backward(model, tokens, is_mixed)
        optimizer.step()
    loss.item()


def main() -> None:
    small = is_small(__doc__)
    batch, words, places, width, layers = (2, 257, 16, 64, 2) if small else (8, 50257, 1024, 768, 12)
    torch.manual_seed(0)
    with torch.device("cuda" if torch.cuda.is_available() else "cpu"):
        start, tokens = GPT2(words, places, width, layers), torch.randint(words, (batch, places + 1))
    for name, is_mixed, limit in (("f32", False, 1e-4), ("bf16 autocast", True, 3e-2)):
        stock = copy.deepcopy(start)
        ours = hilt.torch.convert(copy.deepcopy(start))  # the one line that changes

        print(f"{name}, largest differences from stock PyTorch, as shares:")
        losses = [backward(model, tokens, is_mixed).item() for model in (stock, ours)]
        check("the loss", abs(losses[1] / losses[0] - 1), limit / 100)
        pairs = zip(stock.parameters(), ours.parameters(), strict=True)
        check("a gradient, by norm", max((x.grad.dist(y.grad) / x.grad.norm()).item() for x, y in pairs), limit)

        steps = 1 if small else 3
        programs = {
            label: functools.partial(train, x, torch.optim.AdamW(x.parameters(), fused=True), tokens, is_mixed, steps)
            for label, x in (("stock", stock), ("hilt", ours))
        }
        race(f"A step on {batch} x {places} tokens in {name}", programs, 1 if small else 5, steps)


if __name__ == "__main__":
    main()
