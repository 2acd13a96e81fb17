"""Run by test_operator.py: every way of cutting a product, on several processes."""

import copy
import itertools
import sys

import torch
from torch import distributed
from torch.distributed.tensor import Partial, Replicate, Shard, distribute_tensor, init_device_mesh
from torch.distributed.tensor.debug import CommDebugMode
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module

import hilt
from hilt.torch import convert, gemm


def check_products(mesh, handle):
    a, b, c, bias = (torch.randn(shape, dtype=torch.float64) for shape in ((2, 5, 7), (7, 6), (5, 1), (6,)))
    whole = [x.requires_grad_() for x in (a, b, c, bias)]
    options = [{}, {"activation": "relu"}, {"activation": "gelu", "clamp": (None, 1)}]
    for places, option in itertools.product(
        itertools.product([Replicate(), Shard(0), Shard(1), Shard(2)], [Replicate(), Shard(0), Shard(1)]), options
    ):
        cut = [
            distribute_tensor(x.detach(), mesh, [y])
            for x, y in zip(whole, [*places, Replicate(), Shard(0)], strict=True)
        ]

        def outcome(tensors, option=option):
            tensors = [x.requires_grad_() for x in tensors[: 4 if option else 2]]
            added = {"c": tensors[2], "bias": tensors[3]} if option else {}
            result = handle.gemm(*tensors[:2], alpha=2, **added, **option)
            result = result.full_tensor() if hasattr(result, "full_tensor") else result
            gradients = torch.autograd.grad(result.square().sum(), tensors)
            return [result, *(x.full_tensor() if hasattr(x, "full_tensor") else x for x in gradients)]

        torch.testing.assert_close(outcome(cut), outcome(whole), msg=lambda text, at=(places, option): f"{at}: {text}")


def check_communication(mesh, handle):
    x = torch.randn(8, 8)
    for places, expected in (
        ((Shard(0), Replicate()), Shard(0)),
        ((Replicate(), Shard(1)), Shard(1)),
        ((Shard(1), Shard(0)), Partial()),
    ):
        a, b = (distribute_tensor(x, mesh, [place]) for place in places)
        with CommDebugMode() as counter:
            assert gemm(a, b, handle=handle).placements == (expected,)
        assert counter.get_total_counts() == 0
    bias = distribute_tensor(x[0], mesh, [Replicate()])
    with CommDebugMode() as counter:
        gemm(a, b, bias=bias, activation="relu", handle=handle)
    assert [str(name) for name in counter.get_comm_counts()] == ["c10d_functional.all_reduce"]
    # The bare operator cannot reduce in its middle, so it must gather, even after it has seen the linear case.
    torch.ops.hilt.gemm(a, b)
    torch.testing.assert_close(torch.ops.hilt.gemm(a, b, activation="relu").full_tensor(), (x @ x).relu())


def check_layers(mesh):
    stock = torch.nn.Sequential(torch.nn.Linear(8, 32), torch.nn.ReLU(), torch.nn.Linear(32, 8))
    ours = parallelize_module(convert(copy.deepcopy(stock)), mesh, {"0": ColwiseParallel(), "2": RowwiseParallel()})
    x = torch.randn(3, 4, 8)
    for model in (stock, ours):
        model(x).square().sum().backward()
    for expected, found in zip(stock.parameters(), ours.parameters(), strict=True):
        torch.testing.assert_close(found.grad.full_tensor(), expected.grad)


def main(rank, backend, size, meeting):
    distributed.init_process_group(backend, f"file://{meeting}", world_size=size, rank=rank)
    device = "cuda" if backend == "nccl" else "cpu"
    torch.set_default_device(device)
    torch.manual_seed(0)
    mesh, handle = init_device_mesh(device, (size,)), hilt.Handle(0 if backend == "nccl" else "host")
    check_products(mesh, handle)
    if size > 1:
        check_communication(mesh, handle)
    check_layers(mesh)
    distributed.barrier()  # gloo aborts if a thread of its own still holds a tensor when Python exits
    distributed.destroy_process_group()


if __name__ == "__main__":
    torch.multiprocessing.spawn(main, (sys.argv[1], int(sys.argv[2]), sys.argv[3]), int(sys.argv[2]))
