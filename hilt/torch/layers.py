"""Linear layers."""

from typing import Any

import torch

from hilt.errors import ArgumentError, suggestion
from hilt.manifest.vocabulary import ACCURACIES
from hilt.torch.functions import gemm


class Linear(torch.nn.Linear):
    """`torch.nn.Linear`, with the same arguments, parameters and state dict. `accuracy` is `gemm`'s."""

    accuracy: str | None = None

    def __init__(self, *arguments: Any, accuracy: str | None = None, **keywords: Any) -> None:
        super().__init__(*arguments, **keywords)
        self.accuracy = _checked(accuracy)

    def forward(self, input: torch.Tensor) -> torch.Tensor:
        return gemm(input, self.weight.t(), bias=self.bias, accuracy=self.accuracy)


def convert[Model: torch.nn.Module](model: Model, accuracy: str | None = None) -> Model:
    """Makes every `torch.nn.Linear` in it a `Linear`, in place, and returns it.

    Parameters and hooks stay the same objects, so tied weights and optimisers hold. Subclasses are left as they are.
    """
    _checked(accuracy)
    for module in model.modules():
        if type(module) in (torch.nn.Linear, Linear):
            module.__class__, module.accuracy = Linear, accuracy
    return model


def _checked(accuracy: str | None) -> str | None:
    if accuracy not in (None, *ACCURACIES):
        raise ArgumentError(f"accuracy is {accuracy!r}{suggestion(accuracy, ACCURACIES)}")
    return accuracy
