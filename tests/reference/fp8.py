"""Transformer Engine's recipes, on PyTorch's float8 types."""

from dataclasses import dataclass, field

import torch
from torch.nn import functional

E4M3, E5M2 = torch.float8_e4m3fn, torch.float8_e5m2


def rounded(values, scale, dtype):
    largest = torch.finfo(dtype).max
    return (values * scale).clamp(-largest, largest).to(dtype).double() / scale.double()


def tile_amaxes(values, height, width):
    """For each value. Tiles at the edges are short."""
    pooled = functional.max_pool2d(values.abs()[None], (height, width), ceil_mode=True)[0]
    spread = pooled.repeat_interleave(height, 0).repeat_interleave(width, 1)
    return spread[: len(values), : values.shape[1]]


def fitted_scale(amax, dtype):
    # A number over a tensor would be a product with its reciprocal.
    return torch.where(amax > 0, torch.tensor(torch.finfo(dtype).max) / amax, 1)


@dataclass
class Layer:
    """Its casts have their blocks along the last dimension."""

    format: str
    recipe: str
    scales: str | None = None
    history: int = 2
    margin: int = 1
    seen: dict = field(default_factory=dict)
    past: list = field(default_factory=list)

    def cast(self, role, values):
        dtype = E5M2 if (role, self.format) == ("gradient", "hybrid") else E4M3
        return rounded(values, getattr(self, self.recipe)(role, values, dtype), dtype)

    def tensorwise(self, _, values, dtype):
        return fitted_scale(values.abs().max(), dtype)

    def delayed(self, role, values, dtype):
        self.seen[role] = values.abs().max()
        if not self.past:
            return torch.tensor(1.0)
        amax = max(step[role] for step in self.past[-self.history :])
        return fitted_scale(amax, dtype) / 2**self.margin

    def blockwise(self, role, values, dtype):
        scale = fitted_scale(tile_amaxes(values, 128 if role == "weights" else 1, 128), dtype)
        return scale if self.scales == "fp32" else scale.double().log2().floor().exp2().float()

    def mxfp8(self, _, values, dtype):
        share = tile_amaxes(values, 1, 32).double() / torch.finfo(dtype).max
        return (-share.log2().ceil().clamp(min=-127)).exp2().float()

    def products(self, x, w, dy):
        """The output, and the gradients of the input and the weights, of one step."""
        results = (
            self.cast("input", x) @ self.cast("weights", w).T,
            self.cast("gradient", dy) @ self.cast("weights", w.T).T,
            self.cast("gradient", dy.T) @ self.cast("input", x.T).T,
        )
        self.past.append(dict(self.seen))
        return results
