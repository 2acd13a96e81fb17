"""A linear layer with ReLU, checked against NumPy. It runs on the GPU if there is one."""

import numpy as np

import hilt

random = np.random.default_rng(0)
x = random.standard_normal((512, 1024)).astype(np.float16)
weight = (random.standard_normal((768, 1024)) / 32).astype(np.float16)
bias = random.standard_normal(768).astype(np.float16)

handle = hilt.Handle()
y = handle.gemm(x, weight.T, bias=bias, activation="relu")

expected = np.maximum(x.astype(float) @ weight.T.astype(float) + bias, 0)
np.testing.assert_allclose(y, expected, rtol=1e-3, atol=1e-4)
print(f"{y.shape} {y.dtype}, computed by {handle.last_operation}")
