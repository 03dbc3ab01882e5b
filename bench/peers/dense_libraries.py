"""The dense matrix products of oneDNN and MKL, reached through PyTorch, and of NumPy's OpenBLAS.

Each gets its best case: weights packed beforehand where it can, and input already in its type.
"""

import re
import time
from collections.abc import Callable

import numpy
import torch

from bench.errors import require
from bench.race import Sample, Setting, grid

Product = Callable[[], object]

SECONDS_PER_TRIAL = 0.3


def _onednn(x: torch.Tensor, weight: torch.Tensor) -> Product:
    packed = torch.ops.mkldnn._reorder_linear_weight(weight, len(x))
    linear = torch.ops.mkldnn._linear_pointwise.default
    return lambda: linear(x, packed, None, "none", [], "")


def _mkl(x: torch.Tensor, weight: torch.Tensor) -> Product:
    packed = torch.ops.mkl._mkl_reorder_linear_weight(weight, len(x))
    linear = torch.ops.mkl._mkl_linear.default
    return lambda: linear(x, packed, weight, None, len(x))


def _openblas(x: torch.Tensor, weight: torch.Tensor) -> Product:
    a, b = x.numpy(), weight.T.contiguous().numpy()
    out = a @ b
    return lambda: numpy.matmul(a, b, out=out)


def _torch(x: torch.Tensor, weight: torch.Tensor) -> Product:
    out = x.new_empty(len(x), len(weight))
    return lambda: torch.mm(x, weight.T, out=out)


LIBRARIES = {"oneDNN": _onednn, "MKL": _mkl, "OpenBLAS": _openblas, "torch.mm": _torch}


def settings(dtypes: list[str]) -> list[Setting]:
    blas = ["MKL", "OpenBLAS"] if torch.backends.mkl.is_available() else ["OpenBLAS"]
    return grid(library=["oneDNN", "torch.mm"], dtype=dtypes) + grid(
        library=blas, dtype=["float32"]
    )


def versions() -> dict[str, str]:
    build = torch.__config__.show()
    patterns = {"oneDNN": r"DNN v([\d.]+)", "MKL": r"Library Version ([\d.]+)"}
    found = {name: m[1] for name, pattern in patterns.items() if (m := re.search(pattern, build))}
    return found | {"OpenBLAS": numpy.show_config("dicts")["Build Dependencies"]["blas"]["version"]}


def multiply(rows: int, inputs: int, outputs: int, *, library: str, dtype: str) -> Sample:
    """The fastest of many single products."""
    generator = torch.Generator().manual_seed(0)
    x = torch.randn(rows, inputs, generator=generator)
    weight = torch.randn(outputs, inputs, generator=generator)
    product = LIBRARIES[library](x.to(getattr(torch, dtype)), weight.to(getattr(torch, dtype)))

    expected = x @ weight.T
    error = (torch.as_tensor(product()) - expected).norm() / expected.norm()
    require(float(error) < 0.01, f"{library} in {dtype} computed a wrong product")

    seconds: list[float] = []
    while sum(seconds) < SECONDS_PER_TRIAL:
        start = time.perf_counter()
        product()
        seconds.append(time.perf_counter() - start)
    return Sample(min(seconds))
