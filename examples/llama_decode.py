"""Decode steps of a layer of Llama 3 8B's size in a CUDA graph: stock, converted, and with 4-bit weights."""

import copy
import functools
from collections.abc import Callable

import torch
from comparing import check, is_small, race
from torch import nn
from torch.nn import functional

import hilt
import hilt.torch

HEAD, GROUP, QUERIES_A_KEY = 128, 128, 4
STEPS = 32  # in one graph, each fed by the last


class Layer(nn.Module):
    def __init__(self, width: int, hidden: int, batch: int, context: int) -> None:
        super().__init__()
        self.sizes = (width, width // QUERIES_A_KEY, width // QUERIES_A_KEY)
        self.norms = nn.ModuleList(nn.RMSNorm(width) for _ in range(2))
        self.qkv, self.mix = nn.Linear(width, sum(self.sizes), False), nn.Linear(width, width, False)
        self.gate_and_up, self.down = nn.Linear(width, 2 * hidden, False), nn.Linear(hidden, width, False)
        self.register_buffer("cache", torch.randn(2, batch, self.sizes[1] // HEAD, context, HEAD))
        angles = torch.arange(context)[:, None] * 500_000 ** -torch.linspace(0, 1 - 2 / HEAD, HEAD // 2)
        self.register_buffer("cos", angles.cos().repeat(1, 2))
        self.register_buffer("sin", torch.cat([-angles.sin(), angles.sin()], 1))

    def forward(self, x: torch.Tensor, place: int) -> torch.Tensor:
        heads = self.qkv(self.norms[0](x)).unflatten(1, (-1, HEAD))
        keys = self.sizes[1] // HEAD
        both, v = heads[:, :-keys], heads[:, -keys:]
        both = torch.addcmul(both * self.cos[place], both.roll(HEAD // 2, 2), self.sin[place])
        self.cache[0, :, :, place], self.cache[1, :, :, place] = both[:, -keys:], v
        q = both[:, :-keys].unflatten(1, (keys, QUERIES_A_KEY))
        x = x + self.mix(functional.scaled_dot_product_attention(q, *self.cache[:, :, :, : place + 1]).flatten(1))
        gate, up = self.gate_and_up(self.norms[1](x)).chunk(2, 1)
        return x + self.down(functional.silu(gate) * up)


class Int4Linear(nn.Module):
    def __init__(self, linear: nn.Linear) -> None:
        super().__init__()
        self.weights = hilt.quantize(linear.weight.T, "s4", GROUP)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return hilt.default_handle().gemm(x, self.weights.b, scale_b=self.weights.scale_b)

    def widened(self) -> torch.Tensor:
        """What it multiplies by, as a weight."""
        return (hilt.unpack(self.weights.b) * self.weights.scale_b.repeat_interleave(GROUP, 0)).T


def decoder(layer: Layer, x: torch.Tensor, steps: int) -> Callable[[], torch.Tensor]:
    """What decodes the last so many places of the context, and waits for that."""

    def decode() -> torch.Tensor:
        return functools.reduce(layer, range(len(layer.cos) - steps, len(layer.cos)), x)

    if not x.is_cuda:
        return decode
    decode()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        result = decode()

    def replay() -> torch.Tensor:
        graph.replay()
        torch.cuda.synchronize()
        return result

    return replay


@torch.no_grad()
def main() -> None:
    small = is_small(__doc__)
    width, hidden, context, steps = (512, 256, 8, 2) if small else (4096, 14336, 1024, STEPS)
    torch.manual_seed(0)
    for batch in (1, 16):
        with torch.device("cuda" if torch.cuda.is_available() else "cpu"):
            stock, x = Layer(width, hidden, batch, context).bfloat16(), torch.randn(batch, width).bfloat16()
        narrow = copy.deepcopy(stock)
        for name, linear in stock.named_children():
            if isinstance(linear, nn.Linear):
                setattr(narrow, name, Int4Linear(linear))
                linear.weight.copy_(getattr(narrow, name).widened())  # so that all three compute the same
        layers = {"stock": stock, "hilt": hilt.torch.convert(copy.deepcopy(stock)), "hilt with int4": narrow}
        programs = {name: decoder(layer, x, steps) for name, layer in layers.items()}

        print(f"Batch {batch}, differences from stock PyTorch after {steps} steps, as shares of the change in x:")
        expected = programs["stock"]().float()
        for name in list(programs)[1:]:
            check(name, (programs[name]().dist(expected) / expected.dist(x)).item(), 0.05)
        race(f"A step of batch {batch}", programs, 1 if small else 21, steps)


if __name__ == "__main__":
    main()
