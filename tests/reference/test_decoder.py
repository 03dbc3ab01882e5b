"""The references that we wrote, against Model Optimizer."""

import pytest
import torch
from modelopt.torch.quantization.qtensor import NVFP4QTensor
from modelopt.torch.quantization.tensor_quant import fp8_eager

from reference import checkpoint, corpus, decoder, metrics, model_optimizer, models


def spread_values():
    """Blocks from far below the scale's range to beyond it, and one of zeros."""
    values = torch.randn(48, 64, generator=torch.Generator().manual_seed(0))
    values[20, :16] = 0
    return values * torch.logspace(-8, 2, len(values))[:, None]


def through_model_optimizer(values, scale):
    packed, block_scales, _ = NVFP4QTensor.quantize(values, 16, weights_scaling_factor_2=scale)
    return model_optimizer.decode_nvfp4(packed._quantized_data, block_scales, scale)


def test_nvfp4_rounding():
    values, scale = spread_values(), torch.tensor(0.0123)
    assert torch.equal(decoder.round_nvfp4(values, scale), through_model_optimizer(values, scale))


def test_nvfp4_ties():
    ties = torch.tensor([6, 0.25, 0.75, 1.25, 1.75, 2.5, 3.5, 5])
    values, scale = torch.cat([ties, -ties])[None], torch.tensor(1.0)
    assert torch.equal(decoder.round_nvfp4(values, scale), through_model_optimizer(values, scale))


def test_fp8_rounding():
    values, amax = spread_values(), torch.tensor(56.0)
    assert torch.equal(decoder.round_fp8(values, amax / 448), fp8_eager(values, amax))


def test_nvfp4_weights_decode(exported):
    tensors = checkpoint.read_tensors(exported("nvfp4"))
    for module in models.linears():
        parts = [tensors[f"{module}.weight{part}"] for part in ("", "_scale", "_scale_2")]
        assert torch.equal(decoder.weight(tensors, module), model_optimizer.decode_nvfp4(*parts))


def test_its_exporter_shares_scales_over_the_same_groups(tiny, exported):
    expected = model_optimizer.quantize_nvfp4(checkpoint.read_tensors(tiny), models.fused_groups())
    written = checkpoint.read_tensors(exported("nvfp4"))
    checkpoint.assert_same_bits({name: written[name] for name in expected}, expected)


@pytest.mark.parametrize(("qformat", "largest"), [("nvfp4", 2688), ("fp8", 448)])
def test_hooks_find_its_input_scales(tiny, exported, qformat, largest):
    network = models.load(tiny, dtype=torch.bfloat16)
    maxima = models.input_maxima(network, corpus.random_rows(*[64] * 8))
    written = checkpoint.read_tensors(exported(qformat))
    for module in models.linears():
        assert float(written[f"{module}.input_scale"]) == pytest.approx(maxima[module] / largest)


def test_coarser_formats_lose_more(tiny, exported):
    source, rows = models.load(tiny), corpus.random_rows(64, 64, 64)
    fp8, w4a16, w4a4 = (
        metrics.score(decoder.load(exported(qformat)), rows, source)["kl"]
        for qformat in ("fp8", "w4a16_nvfp4", "nvfp4")
    )
    assert 0 < 2 * fp8 < w4a16 < w4a4 / 1.5 < 0.5
