"""Scale searches and GPTQ against PyTorch, on a layer whose inputs no rounding has touched."""

import functools

import pytest
import torch

from reference import checkpoint, corpus, decoder, models

MODULE = "model.layers.0.self_attn.q_proj"
LENGTH, ROWS = 64, 8
TEXT = corpus.text_of_length(LENGTH * ROWS + 1)
# The stretches of the plain scale that docs/algorithms.md gives for four-bit floats.
STRETCHES = [1, *(0.8 * (1.8 / 0.8) ** (i / 11) for i in range(12))]


@pytest.fixture(scope="module")
def tensors_by(quantize, uneven, tmp_path_factory):
    data = corpus.write_jsonl(tmp_path_factory.mktemp("data") / "one.jsonl", [TEXT])

    @functools.cache
    def tensors(algorithm):
        output = tmp_path_factory.mktemp("searched") / "out"
        options = {"qformat": "w4a16_nvfp4", "calib_data": data, "no_verify": True}
        quantize(uneven, output, algorithm=algorithm, **options).succeeded()
        return checkpoint.read_tensors(output)

    return tensors


@pytest.fixture(scope="module")
def weight(uneven):
    return checkpoint.read_tensors(uneven)[f"{MODULE}.weight"]


@pytest.fixture(scope="module")
def hessian(uneven):
    """No token counts for more than four typical ones."""
    body = models.load(uneven).model
    ids = torch.tensor(corpus.encode(TEXT)[: LENGTH * ROWS])
    inputs = body.layers[0].input_layernorm(body.embed_tokens(ids)).double()
    norms = inputs.square().sum(1, keepdim=True)
    return inputs.T @ (inputs * (4 * norms.median() / norms).clamp(max=1))


def block_losses(errors, metric):
    """[row, block], counting only what the metric says within a block."""
    blocks = errors.double().unflatten(1, (-1, decoder.BLOCK))
    squares = metric.unflatten(1, (-1, decoder.BLOCK)).unflatten(0, (-1, decoder.BLOCK))
    return torch.einsum("rbi,bibj,rbj->rb", blocks, squares, blocks)


def rounded_with_stretch(weight, scale, stretch):
    blocks = weight.unflatten(1, (-1, decoder.BLOCK))
    wanted = blocks.abs().amax(-1, keepdim=True) / (6 * scale) * stretch
    step = decoder.round_e4m3(wanted.clamp(min=2**-9)) * scale
    return (decoder.round_e2m1(blocks / step) * step).flatten(1)


@pytest.mark.parametrize("algorithm", ["four_over_six", "mse", "imatrix", "local_hessian"])
def test_each_block_gets_the_best_of_its_scales(algorithm, tensors_by, weight, hessian):
    metrics = {"imatrix": hessian.diag().diag(), "local_hessian": hessian}
    metric = metrics.get(algorithm, torch.eye(len(hessian)).double())
    tensors = tensors_by(algorithm)
    scale = tensors[f"{MODULE}.weight_scale_2"]
    tried = [
        block_losses(weight - rounded_with_stretch(weight, scale, stretch), metric)
        for stretch in ([1, 1.5] if algorithm == "four_over_six" else STRETCHES)
    ]
    losses = block_losses(weight - decoder.weight(tensors, MODULE), metric)
    torch.testing.assert_close(losses, torch.stack(tried).amin(0), rtol=1e-3, atol=0)
    assert losses.sum() < 0.95 * tried[0].sum()


def test_clipping_only_narrows(tensors_by):
    def steps(tensors):
        return tensors[f"{MODULE}.weight_scale"].float() * tensors[f"{MODULE}.weight_scale_2"]

    clipped, plain = steps(tensors_by("awq_clip")), steps(tensors_by("max"))
    assert (clipped <= plain).all()
    assert (clipped < plain).any()


def textbook_gptq(weight, steps, hessian):
    """Frantar and others (2022), by the Cholesky factor of the inverse, with pare's damping."""
    diagonal = hessian.diag()
    order = diagonal.argsort(descending=True)
    damped = hessian + (0.1 * (diagonal.median() + 0.1 * diagonal)).diag()
    factor = torch.linalg.cholesky(damped[order][:, order].inverse(), upper=True)
    left, steps = weight.double()[:, order], steps.double()[:, order]
    for k in range(len(order)):
        rounded = decoder.round_e2m1(left[:, k] / steps[:, k]) * steps[:, k]
        left[:, k:] -= ((left[:, k] - rounded) / factor[k, k])[:, None] * factor[k, k:]
    return left[:, order.argsort()].float()


def test_gptq_is_the_published_algorithm(tensors_by, weight, hessian):
    plain = tensors_by("max")
    steps = plain[f"{MODULE}.weight_scale"].float() * plain[f"{MODULE}.weight_scale_2"]
    expected = textbook_gptq(weight, steps.repeat_interleave(decoder.BLOCK, 1), hessian)

    def share_alike(tensors):
        return torch.isclose(decoder.weight(tensors, MODULE), expected, atol=1e-7).float().mean()

    assert share_alike(tensors_by("gptq")) > 0.995
    assert share_alike(plain) < 0.8


def test_a_search_within_gptq_beats_both_alone(tensors_by, weight, hessian):
    def loss(algorithm):
        errors = (weight - decoder.weight(tensors_by(algorithm), MODULE)).double()
        return float((errors @ hessian * errors).sum())

    assert loss("local_hessian+gptq") < 0.9 * min(loss("gptq"), loss("local_hessian"))


def test_four_over_six_needs_fp4_in_some_layer(quantize, uneven, tmp_path):
    options = {"qformat": "w8a16", "algorithm": "four_over_six", "no_verify": True}
    quantize(uneven, tmp_path / "out", **options).misused("four_over_six", "FP4")
    quantize(uneven, tmp_path / "out", layer_qformat="*.mlp.*=w4a16_nvfp4", **options).succeeded()
    scales = checkpoint.read_tensors(tmp_path / "out")["model.layers.0.mlp.up_proj.weight_scale"]
    assert scales.float().max() < 448  # plain rounding would reach it
