"""Several ranks quantize as one process does."""

import pytest
import torch

from reference import checkpoint, corpus, trainer
from reference.cases import quick_and_slow

pytestmark = pytest.mark.heavy  # Open MPI leaks

# Batches end inside the statistics' chunks, and their number is no multiple of the ranks'.
JOB = {"calib_size": 37, "seq_length": 48, "threads": 1, "json": True}
EXPERTS = {"calib_size": 190, "calib_batch_size": 45}


@pytest.fixture
def on(ranks, quantize_arguments, many_documents, tmp_path):
    def run(count, model, **options):
        output = tmp_path / f"on-{count}"
        arguments = quantize_arguments(
            model, output, **JOB | {"calib_data": many_documents} | options
        )
        return output, ranks(count).run(*arguments).json

    return run


EXACT = {
    "dense": (None, {"kv_cache_qformat": "fp8", "head_qformat": "fp8"}),
    "uneven rows": (None, {"no_pack": True, "seq_length": 128}),
    "one row": (None, {"calib_size": 1}),
    "written text": (None, {"calib_data": None, "calib_size": 12}),
    "usual precision": (None, {"precision": None}),
    "no data": (None, {"qformat": "q4_0", "algorithm": "mse"}),
    "maxima of channels": (None, {"algorithm": "smoothquant+mse", "keep_latents": True}),
    "hybrid": ("even nemotron_h", EXPERTS),
    "unvisited experts": ("even qwen3_next", {"calib_size": 1, "seq_length": 2}),
}


@pytest.mark.parametrize("case", quick_and_slow(list(EXACT), "dense"))
def test_max_calibration_writes_the_same_bytes(case, on, tiny, of_family):
    family, options = EXACT[case]
    model = of_family(family) if family else tiny
    alone, two, three = (checkpoint.contents(on(n, model, **options)[0]) for n in (1, 2, 3))
    assert two == alone
    assert three == alone


@pytest.mark.slow
def test_a_stream_that_spills(on, tiny, tmp_path):
    data = corpus.write_jsonl(tmp_path / "long.jsonl", corpus.texts(600) * 8)
    options = {"calib_data": data, "calib_size": 6200, "seq_length": 64}
    (alone, reply), (shared, _) = (on(n, tiny, **options) for n in (1, 2))
    assert reply["calibration"]["tokens"] * 64 * 4 > 96 << 20
    assert checkpoint.contents(shared) == checkpoint.contents(alone)


def assert_close(shared, alone, source):
    changed = 0
    for name, expected in alone.items():
        error = (shared[name] - expected).norm()
        assert error <= 1e-4 * expected.norm(), name
        changed += bool((expected - source[name]).norm() > 1e-2 * expected.norm())
    assert changed


FOLDS = {
    "fisher": (None, {"algorithm": "awq+gptq+fisher"}),
    "medians": (None, {"algorithm": "awq+gptq", "no_pack": True, "seq_length": 128}),
    "a rank without rows": (None, {"algorithm": "awq+fisher", "calib_size": 2}),
    "experts": ("even mixtral", {"algorithm": "awq+fisher"} | EXPERTS),
}


@pytest.mark.parametrize("case", quick_and_slow(list(FOLDS), "fisher"))
def test_statistics_agree(case, on, uneven, of_family):
    """Folds without rounding show them smoothly: a token that is lost or doubled moves them."""
    family, options = FOLDS[case]
    model = of_family(family) if family else uneven
    alone, shared = (
        checkpoint.read_tensors(on(n, model, no_rounding=True, **options)[0]) for n in (1, 3)
    )
    assert_close(shared, alone, checkpoint.read_tensors(model))


FITTED = {
    "gptq": (None, {"algorithm": "gptq", "qformat": "fp8_dynamic", "head_qformat": "fp8_dynamic"}),
    "importance": (None, {"algorithm": "imatrix", "qformat": "w4a16_nvfp4"}),
    "default": (None, {"algorithm": None}),
    "answers": (None, {"algorithm": "local_hessian+gptq", "calib_answers_only": True}),
    "best": (None, {"algorithm": None, "effort": "best", "calib_size": 12}),
    "target": (None, {"algorithm": None, "target_bits": 6}),
    "hybrid": ("even nemotron_h", {"algorithm": None} | EXPERTS),
}


@pytest.mark.parametrize("case", quick_and_slow(list(FITTED), "default"))
def test_fitted_codes_are_as_good(case, on, uneven, of_family, tmp_path):
    """A last bit may flip a code, and GPTQ passes that on. The first layer has had none before."""
    family, options = FITTED[case]
    model = of_family(family) if family else uneven
    if case == "answers":
        model = of_family("even gemma3")
        options = options | {"calib_data": trainer.write_chats(tmp_path / "chats.jsonl", 90)}
    (alone, expected), (shared, reply) = (on(n, model, **options) for n in (1, 3))
    assert reply["kl"] == pytest.approx(expected["kl"], rel=0.1)
    assert reply["bytes"] == expected["bytes"]
    alone, shared = checkpoint.read_tensors(alone), checkpoint.read_tensors(shared)
    first = [
        name
        for name in alone
        if name.endswith(("0.self_attn.k_proj.weight", "0.mixer.in_proj.weight"))
    ]
    assert first
    for name in first:
        same = shared[name].view(torch.uint8) == alone[name].view(torch.uint8)
        assert same.float().mean() > 0.97


@pytest.mark.slow
def test_a_model_that_cannot_be_run(on, tiny, tmp_path):
    model = checkpoint.copy(tiny, tmp_path)
    with checkpoint.editing_json(model / "config.json") as config:
        config |= {"model_type": "stranger", "architectures": ["StrangerForCausalLM"]}
    options = {"qformat": "w4a16_nvfp4", "algorithm": "mse", "calib_data": None}
    (alone, expected), (shared, reply) = (on(n, model, **options) for n in (1, 2))
    assert "kl" not in expected
    assert reply["bits_per_weight"] == expected["bits_per_weight"]
    assert checkpoint.contents(shared) == checkpoint.contents(alone)
