"""Benchmarks beside cuBLAS. They need a GPU and PyTorch; see docs/speed.md."""
