"""hilt inside PyTorch programs: a differentiable operator, and linear layers on it."""

from hilt.torch.functions import gemm
from hilt.torch.layers import Linear, convert

__all__ = ["Linear", "convert", "gemm"]
