"""NVIDIA's Model Optimizer, whose quantizers and exporter run on a CPU."""

import copy
import shutil

import modelopt.torch.quantization as mtq
import torch
from modelopt.torch.export import export_hf_checkpoint
from modelopt.torch.quantization.qtensor import NVFP4QTensor

from reference import corpus, models
from reference.decoder import BLOCK


def _in_fp8(pattern):
    names = [f"{pattern}.{side}_quantizer" for side in ("weight", "input")]
    fp8 = {"num_bits": (4, 3), "axis": None}
    return {"quant_cfg": [{"quantizer_name": name, "cfg": fp8} for name in names]}


PRESETS = {
    "nvfp4": mtq.NVFP4_DEFAULT_CFG,
    "w4a16_nvfp4": mtq.W4A16_NVFP4_CFG,
    "fp8": mtq.FP8_DEFAULT_CFG,
    "fp8_kv": mtq.FP8_KV_CFG,
    "nvfp4_mlp_only": mtq.NVFP4_MLP_ONLY_CFG,
    "nvfp4_mlp_weight_only": mtq.NVFP4_MLP_WEIGHT_ONLY_CFG,
    "nvfp4_kv": mtq.NVFP4_KV_CFG,
    "w4a8_nvfp4_fp8": mtq.W4A8_NVFP4_FP8_CFG,
    "fp8_dynamic": mtq.FP8_PER_CHANNEL_PER_TOKEN_CFG,
    "fp8_pb_wo": mtq.FP8_2D_BLOCKWISE_WEIGHT_ONLY_CFG,
    "mxfp8": mtq.MXFP8_DEFAULT_CFG,
    "mxfp4": mtq.MXFP4_DEFAULT_CFG,
    "mxfp4_mlp_weight_only": mtq.MXFP4_MLP_WEIGHT_ONLY_CFG,
    "w4a8_mxfp4_fp8": mtq.W4A8_MXFP4_FP8_CFG,
    "int8": mtq.INT8_DEFAULT_CFG,
    "w8a16": mtq.INT8_WEIGHT_ONLY_CFG,
    "w4a16": mtq.INT4_BLOCKWISE_WEIGHT_ONLY_CFG,
    "w4a8_int4_fp8": mtq.W4A8_AWQ_BETA_CFG | {"algorithm": "max"},
    "fp8_down_proj": _in_fp8("*down_proj"),
    "fp8_head": _in_fp8("*lm_head"),
}


def export(source, output, preset, *additions):
    recipe = copy.deepcopy(PRESETS[preset])
    for addition in additions:
        recipe["quant_cfg"] += PRESETS[addition]["quant_cfg"]
    network = models.load(source, dtype=torch.bfloat16)
    mtq.quantize(network, recipe, lambda n: models.logits(n, corpus.random_rows(*[64] * 8)))
    export_hf_checkpoint(network, export_dir=output)
    for path in source.glob("tokenizer*"):
        shutil.copy(path, output)
    return output


def quantize_nvfp4(tensors, groups):
    """The weight tensors of these fused groups, as its quantizer makes them."""
    result = {}
    for group in groups:
        weights = {module: tensors[f"{module}.weight"] for module in group}
        scale = NVFP4QTensor.get_weights_scaling_factor_2(torch.cat(list(weights.values())))
        for module, weight in weights.items():
            packed, block_scales, _ = NVFP4QTensor.quantize(
                weight, BLOCK, weights_scaling_factor_2=scale
            )
            result[f"{module}.weight"] = packed._quantized_data
            result[f"{module}.weight_scale"] = block_scales
            result[f"{module}.weight_scale_2"] = scale
    return result


def decode_nvfp4(codes, block_scales, scale):
    shape = torch.Size([len(codes), 2 * codes.shape[1]])
    return NVFP4QTensor(shape, torch.float32, codes).dequantize(
        scale=block_scales, double_scale=scale, block_sizes={-1: BLOCK}
    )
