"""SmolLM2-135M-Instruct on the first 32 windows of 512 tokens of WikiText-2's test set."""

import functools

import pytest

from reference import checkpoint, corpus, decoder, metrics, model_optimizer, models

pytestmark = pytest.mark.heavy

# From transformers' FP32 logits, with the softmax summed in double precision. PyTorch's own FP32
# sum loses a little over 49,152 tokens, and gives the often quoted 22.3156.
PERPLEXITY = 22.31581
WINDOWS, LENGTH, LAYERS = 32, 512, 30


@pytest.fixture(scope="module")
def wikitext(corpora):
    return corpora / "wikitext-2-raw/wiki.test.raw"


@pytest.fixture(scope="module")
def score(pare, wikitext):
    return functools.partial(pare.score, data=wikitext, seq_length=LENGTH, samples=WINDOWS)


@pytest.fixture(scope="module")
def quantized(pare, smollm, corpora, tmp_path_factory):
    @functools.cache
    def folder(qformat):
        output, data = tmp_path_factory.mktemp("real") / qformat, corpora / "c4/c4_sample.jsonl"
        options = {"qformat": qformat, "algorithm": "max", "calib_data": data}
        assert not pare.json("quantize", smollm, "-o", output, **options)["collapsed"]
        return output

    return folder


def test_fp32(score, smollm):
    reply = score(smollm)
    assert reply["tokens"] == WINDOWS * (LENGTH - 1)
    assert reply["perplexity"] == pytest.approx(PERPLEXITY, abs=5e-5)


@pytest.mark.slow
def test_bf16(score, smollm):
    assert score(smollm, precision="bf16")["perplexity"] == pytest.approx(PERPLEXITY, rel=0.002)


@pytest.mark.slow
def test_nvfp4_codes(quantized, smollm):
    source, written = checkpoint.read_tensors(smollm), checkpoint.read_tensors(quantized("nvfp4"))
    expected = model_optimizer.quantize_nvfp4(source, models.fused_groups(LAYERS))
    checkpoint.assert_same_bits({name: written[name] for name in expected}, expected)


@pytest.mark.slow
def test_nvfp4_scores(score, quantized, smollm):
    """llm-compressor's plain rounding gives 30.5 and 0.374."""
    reply = score(quantized("nvfp4"), against=smollm, precision="auto")
    assert reply["perplexity"] == pytest.approx(30.6, rel=0.02)
    assert reply["kl"] == pytest.approx(0.37, abs=0.02)


@pytest.mark.slow
def test_transformers_gives_the_stated_perplexity(smollm, wikitext):
    rows = corpus.windows(smollm, wikitext, LENGTH, WINDOWS)
    expected = metrics.score(models.load(smollm), rows)
    assert expected["perplexity"] == pytest.approx(PERPLEXITY, abs=5e-5)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("qformat", "tolerance", "windows"),
    [("nvfp4", 0.02, 4 * WINDOWS), ("w4a16_nvfp4", 0.001, WINDOWS), ("fp8", 0.005, WINDOWS)],
)
def test_pytorch_decoding_agrees(qformat, tolerance, windows, score, quantized, smollm, wikitext):
    """Flipped 4-bit activations alone can part two right answers by 2% on 32 windows."""
    rows = corpus.windows(smollm, wikitext, LENGTH, windows)
    expected = metrics.score(decoder.load(quantized(qformat)), rows)["perplexity"]
    actual = score(quantized(qformat), samples=windows)["perplexity"]
    assert actual == pytest.approx(expected, rel=tolerance)


@pytest.mark.slow
def test_the_models_own_text_calibrates_as_well(pare, score, smollm, tmp_path):
    pare.json("quantize", smollm, "-o", tmp_path / "out", qformat="nvfp4", algorithm="max")
    assert score(tmp_path / "out")["perplexity"] == pytest.approx(30.6, rel=0.03)
