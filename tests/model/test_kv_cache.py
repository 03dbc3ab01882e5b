"""A quantized KV cache is the same in whole rows and in cached decoding, and is PyTorch's."""

import functools

import pytest
import torch

from reference import corpus, decoder, metrics, models
from reference.cases import quick_and_slow
from reference.metrics import relative_error
from reference.simulation import Simulation

CACHES = ["fp8", "fp8_cast", "nvfp4", "nvfp4_cast"]
FAMILIES = {"qwen2": {}, "qwen3": {"head_dim": 32}}


@pytest.fixture(scope="module")
def cached(quantize, tmp_path_factory):
    """Gives a folder and its network. Inputs stay exact, so that only the cache can flip."""

    @functools.cache
    def made(family, cache):
        parent = tmp_path_factory.mktemp("models")
        dense = models.write(parent / "dense", family, **FAMILIES[family])
        quantize(dense, parent / cache, qformat="w4a16_nvfp4", kv_cache_qformat=cache).succeeded()
        network = decoder.load_weights(parent / cache)
        Simulation(network).round_caches(parent / cache, cache)
        return parent / cache, network

    return made


@pytest.mark.parametrize(
    ("family", "cache"),
    quick_and_slow(
        [(f, c) for f in FAMILIES for c in CACHES], ("qwen2", "fp8"), ("qwen3", "nvfp4")
    ),
)
def test_logits(family, cache, cached, probe):
    """A flipped rounding disturbs the rest of its row, so the rows are short and many."""
    (folder, network), rows = cached(family, cache), corpus.random_rows(*[6] * 40)
    expected = models.logits(network, rows)
    assert relative_error(models.logits(decoder.load_weights(folder), rows), expected) > 1e-2
    for mode in "walk", "decode":
        actual = probe.logits(folder, rows, mode)
        errors = torch.tensor([relative_error(a, e) for a, e in zip(actual, expected, strict=True)])
        assert (errors < 1e-4).float().mean() > 0.9, mode


def test_the_commands(cached, pare, prose):
    folder, network = cached("qwen3", "nvfp4")
    dense = folder.with_name("dense")
    expected = metrics.score(network, corpus.windows(dense, prose, 64), models.load(dense))
    assert pare.score(folder, prose, against=dense)["kl"] == pytest.approx(
        expected["kl"], rel=0.005
    )
    prompt = corpus.encode("kalo mi", special_tokens=True)
    (completion,) = pare.generate(folder, ["kalo mi"], ignore_eos=True)
    assert completion["ids"] == models.greedy(network, prompt, 24)
    assert completion["ids"] != models.greedy(decoder.load_weights(folder), prompt, 24)
