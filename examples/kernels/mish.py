"""An activation is written for NumPy. hilt compiles the same function into its kernels."""

from typing import Any

import numpy as np


def mish(x: Any) -> Any:
    """x * tanh(log(1 + exp(x))), with one exponential that cannot overflow."""
    e = np.exp(np.minimum(x, 20))
    t = e * (e + 2)
    return x * (t / (t + 2))
