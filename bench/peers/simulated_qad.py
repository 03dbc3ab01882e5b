"""NVFP4 distillation in PyTorch, with compressed-tensors' simulation of the rounding.

Its quantizers pass no gradient, so the straight-through estimator is added here.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch
from compressed_tensors.quantization import preset_name_to_scheme
from compressed_tensors.quantization.lifecycle.forward import fake_quantize
from compressed_tensors.quantization.utils import compute_dynamic_scales_and_zp
from safetensors.torch import load_file

from bench.peers import pytorch_training

NAME = f"{pytorch_training.NAME} with compressed-tensors {version('compressed-tensors')}"
SCHEME = preset_name_to_scheme("NVFP4", ["Linear"])


class Trainer(pytorch_training.Trainer):
    """Starts from the source's weights, under the scales of `quantized`."""

    def __init__(
        self, model: Path, quantized: Path, rows: list[list[int]], batch: int, lr: float, bf16: bool
    ):
        super().__init__(model, rows, batch, lr, bf16)
        self.teacher = pytorch_training.load(model, torch.bfloat16 if bf16 else torch.float32)
        self.scales = load_file(quantized / "model.safetensors")
        self.layers = {
            name: module
            for name, module in self.network.named_modules()
            if f"{name}.weight_scale" in self.scales
        }
        for name, module in self.layers.items():
            global_scale = 1 / self.scales[f"{name}.input_scale"]
            module.register_forward_pre_hook(partial(_round_input, global_scale))

    @contextmanager
    def forward_weights(self) -> Iterator[None]:
        """Rounds them once a step, as pare does, and not once a micro-batch."""
        latents = {name: module.weight.data for name, module in self.layers.items()}
        for name, module in self.layers.items():
            block_scales = self.scales[f"{name}.weight_scale"].float()
            global_scale = 1 / self.scales[f"{name}.weight_scale_2"]
            module.weight.data = fake_quantize(
                latents[name], block_scales, None, SCHEME.weights, global_scale
            )
        yield
        for name, module in self.layers.items():
            module.weight.data = latents[name]

    def loss(self, ids: torch.Tensor) -> torch.Tensor:
        return pytorch_training.distillation_loss(self.network, self.teacher, ids)


def _round_input(global_scale: torch.Tensor, module: Any, inputs: Any) -> torch.Tensor:
    (exact,), scheme = inputs, SCHEME.input_activations
    with torch.no_grad():
        scales, _ = compute_dynamic_scales_and_zp(exact, scheme, module, global_scale)
        rounded = fake_quantize(exact, scales, None, scheme, global_scale)
    # A view has the identity for a gradient, whatever values it is given, and costs no arithmetic.
    result = exact.view_as(exact)
    result.data = rounded.to(exact.dtype)
    return result
