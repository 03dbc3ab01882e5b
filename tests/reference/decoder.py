"""Runs a Model Optimizer checkpoint in plain PyTorch, from the description of the format alone.

test_decoder.py holds it to Model Optimizer's own arithmetic.
"""

import torch
from transformers import AutoConfig, AutoModelForCausalLM

from reference import checkpoint

QFORMATS = ["nvfp4", "w4a16_nvfp4", "fp8"]
BLOCK = 16
E2M1 = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6])
E4M3_LARGEST = 448
NVFP4_LARGEST = 6 * E4M3_LARGEST


def round_e4m3(values):
    return values.clamp(-E4M3_LARGEST, E4M3_LARGEST).to(torch.float8_e4m3fn).float()


def round_e2m1(values):
    """The grid's spacing doubles at 2 and at 4, and torch.round sends ties to even."""
    size = values.abs()
    spacing = torch.where(size < 2, 0.5, torch.where(size < 4, 1.0, 2.0))
    return ((values / spacing).round() * spacing).clamp(-6, 6)


def round_nvfp4(values, scale):
    blocks = values.unflatten(-1, (-1, BLOCK))
    wanted = blocks.abs().amax(-1, keepdim=True) / (6 * scale)
    step = round_e4m3(wanted.clamp(min=2**-9)) * scale
    return (round_e2m1(blocks / step) * step).flatten(-2)


def round_fp8(values, scale):
    return round_e4m3(values / scale) * scale


def weight(tensors, module):
    """In FP32."""
    stored, scale = tensors[f"{module}.weight"], tensors.get(f"{module}.weight_scale")
    if scale is None:
        return stored.float()
    if stored.dtype == torch.float8_e4m3fn:
        return stored.float() * scale
    codes = torch.stack([stored & 15, stored >> 4], -1).flatten(-2).long()
    steps = scale.float() * tensors[f"{module}.weight_scale_2"]
    return torch.cat([E2M1, -E2M1])[codes] * steps.repeat_interleave(BLOCK, -1)


def rounded_inputs(tensors, module, inputs):
    scale = tensors.get(f"{module}.input_scale")
    if scale is None:
        return inputs
    is_fp8 = tensors[f"{module}.weight"].dtype == torch.float8_e4m3fn
    return round_fp8(inputs, scale) if is_fp8 else round_nvfp4(inputs, scale)


def linear(tensors, module, inputs):
    """Summed in FP64."""
    product = rounded_inputs(tensors, module, inputs).double() @ weight(tensors, module).double().T
    return product + tensors.get(f"{module}.bias", 0)


def dense_tensors(tensors):
    """The weights decoded, and the scales gone."""
    kept = {name: tensor for name, tensor in tensors.items() if "_scale" not in name}
    modules = checkpoint.quantized_modules(tensors)
    return kept | {f"{module}.weight": weight(tensors, module) for module in modules}


def load_weights(folder):
    """A transformers model with the decoded weights, which leaves its inputs unrounded."""
    tensors = checkpoint.read_tensors(folder)
    config = checkpoint.read_json(folder / "config.json")
    del config["quantization_config"]
    network = AutoModelForCausalLM.from_config(AutoConfig.for_model(**config), dtype=torch.float32)
    state = dense_tensors(tensors)
    if network.config.tie_word_embeddings:
        state["lm_head.weight"] = state["model.embed_tokens.weight"]
    network.load_state_dict(state)
    return network.eval().requires_grad_(False)


def load(folder):
    """A transformers model that computes what the files say."""
    network, tensors = load_weights(folder), checkpoint.read_tensors(folder)
    for module in checkpoint.quantized_modules(tensors):
        network.get_submodule(module).register_forward_pre_hook(
            lambda _, inputs, module=module: rounded_inputs(tensors, module, inputs[0])
        )
    return network
