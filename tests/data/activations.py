import numpy as np


def leaky(x):
    return np.where(x > 0, x, x / 8)


def everything(x):
    y = np.clip(x, -3, 3)
    z = np.sin(y) + np.cos(y) * np.arctan(x) - np.tanh(x) + np.sinh(y) / np.cosh(y) + np.logaddexp(y, 0)
    z += np.sqrt(abs(y)) + np.exp2(y) + np.expm1(-y) + np.log(4 + y) + np.log2(4 - y) + np.log1p(np.square(y))
    z -= np.floor(y) + np.ceil(y) + np.rint(y) + np.sign(x) + y**3 / 9 + (4 + y) ** 0.3 + np.reciprocal(5 + y)
    return z / 8 + ((x >= 1) & ~(x == 2) | (x <= -2)) * 0.1 + (x != 0) * np.maximum(y, 0.5) + np.isnan(x)
