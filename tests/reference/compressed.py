"""The compressed-tensors library: as a writer, and behind transformers as a reader."""

import contextlib
import io
import shutil

import torch
from compressed_tensors import ModelCompressor
from compressed_tensors.quantization import (
    QuantizationConfig,
    QuantizationStatus,
    apply_quantization_config,
    preset_name_to_scheme,
)
from compressed_tensors.quantization.lifecycle import forward
from compressed_tensors.quantization.utils import calculate_qparams, generate_gparam
from transformers import AutoModelForCausalLM, CompressedTensorsConfig

from reference import models

INPUT_RANGE = torch.tensor([-6.0]), torch.tensor([6.0])


def load(folder, kind=AutoModelForCausalLM):
    """In FP32, with the weights decoded and the inputs still rounded."""
    with contextlib.redirect_stderr(io.StringIO()):
        network, report = kind.from_pretrained(
            folder,
            dtype=torch.float32,
            quantization_config=CompressedTensorsConfig(dequantize=True),
            output_loading_info=True,
        )
    assert not any(report.values()), report
    # The library decodes FP4 into BF16, whatever the model's type.
    return network.float().eval().requires_grad_(False)


def round_tokens_as_kernels_do(monkeypatch):
    """The library's INT8 step is a token's range over 127.5. In vLLM and pare it is over 127."""
    own = forward.compute_dynamic_scales_and_zp

    def scales(value, args, **others):
        scale, zero = own(value=value, args=args, **others)
        return (value.abs().amax(-1, keepdim=True) / 127 if args.type == "int" else scale), zero

    monkeypatch.setattr(forward, "compute_dynamic_scales_and_zp", scales)


def write(source, output, presets):
    """Plain rounding. `presets` gives the library's name of a scheme for each target."""
    network = models.load(source, dtype=torch.bfloat16)
    groups = {
        f"group_{i}": preset_name_to_scheme(preset, [target])
        for i, (target, preset) in enumerate(presets.items())
    }
    with contextlib.redirect_stderr(io.StringIO()):
        config = QuantizationConfig(config_groups=groups, ignore=["re:.*head$"])
        apply_quantization_config(network, config)
        for module in network.modules():
            if hasattr(module, "quantization_scheme"):
                _calibrate(module, module.quantization_scheme)
        compressor = ModelCompressor.from_pretrained_model(network)
        compressor.compress_model(network)
    network.save_pretrained(output)
    compressor.update_config(output)
    for path in source.glob("tokenizer*"):
        shutil.copy(path, output)
    return output


def _ranges(weight, arguments):
    if arguments.strategy == "tensor":
        groups = weight.reshape(1, -1)
    elif arguments.strategy == "block":
        padded = torch.nn.functional.pad(weight, [0, -weight.shape[1] % 128, 0, -len(weight) % 128])
        groups = padded.unfold(0, 128, 128).unfold(1, 128, 128).flatten(-2)
    else:
        groups = weight.unflatten(1, (-1, arguments.group_size or weight.shape[1]))
    return groups.amin(-1), groups.amax(-1)


def _set_scales(module, side, arguments, low, high):
    overall = None
    if hasattr(module, f"{side}_global_scale"):
        overall = generate_gparam(low.min(), high.max())
        getattr(module, f"{side}_global_scale").data.copy_(overall)
    if not arguments.dynamic:
        scale, zero = calculate_qparams(low, high, arguments, overall)
        getattr(module, f"{side}_scale").data.copy_(scale)
        getattr(module, f"{side}_zero_point").data.copy_(zero)


def _calibrate(module, scheme):
    _set_scales(module, "weight", scheme.weights, *_ranges(module.weight, scheme.weights))
    if scheme.input_activations:
        _set_scales(module, "input", scheme.input_activations, *INPUT_RANGE)
    module.quantization_status = QuantizationStatus.FROZEN
