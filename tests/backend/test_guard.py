"""The commands on a back end whose buffers fault when host code touches them."""

import pytest
import torch

from reference import checkpoint, models
from reference.command import Command
from reference.decoder import QFORMATS

PROMPTS = ["kalo mi", "d"]


@pytest.fixture(scope="module")
def guarded(build):
    return Command(build / "pare_guarded")


@pytest.fixture(scope="module", params=["dense", *QFORMATS])
def model(request, exported, tmp_path_factory):
    if request.param != "dense":
        return exported(request.param)
    return models.write(
        tmp_path_factory.mktemp("models") / "dense",
        "qwen3",
        [torch.bfloat16, torch.float32, torch.float16],
        head_dim=16,
        tie_word_embeddings=True,
        use_sliding_window=True,
        sliding_window=9,
        max_window_layers=1,
    )


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
def test_eval(precision, model, pare, guarded, tiny, prose):
    options = {"against": tiny, "samples": 3, "precision": precision}
    expected = pare.score(model, prose, **options)
    actual = guarded.score(model, prose, device="guard", **options)
    del expected["seconds"], actual["seconds"]
    assert actual == expected


@pytest.mark.parametrize("temperature", [0, 1])
def test_generate(temperature, model, pare, guarded):
    expected = pare.generate(model, PROMPTS, temperature=temperature)
    assert guarded.generate(model, PROMPTS, temperature=temperature, device="guard") == expected


@pytest.mark.parametrize("qformat", QFORMATS)
@pytest.mark.parametrize("options", [{}, {"calib_data": None}], ids=["data", "its own text"])
def test_quantize(options, qformat, pare, guarded, quantize_arguments, tiny, tmp_path):
    def run(command, device):
        arguments = quantize_arguments(tiny, tmp_path / device, qformat=qformat, **options)
        return command.json(*arguments, device=device)["kl"]

    assert run(guarded, "guard") == run(pare, "cpu")
    checkpoint.assert_same_bits(*(checkpoint.read_tensors(tmp_path / d) for d in ("guard", "cpu")))


@pytest.mark.parametrize(
    "options",
    [
        {"algorithm": "permute+awq+rotate+local_hessian+gptq+tune", "head_qformat": "nvfp4"},
        {"algorithm": "smoothquant+imatrix", "qformat": "q4_1", "keep_latents": True},
        {"algorithm": "awq_full", "qformat": "mxfp4", "target_bits": 6},
        {"algorithm": "fisher+gptq", "precision": "auto"},
    ],
    ids=lambda options: options["algorithm"],
)
def test_algorithms(options, pare, guarded, quantize_arguments, tiny, tmp_path):
    def run(command, device):
        arguments = quantize_arguments(tiny, tmp_path / device, calib_size=3, **options)
        return command.json(*arguments, device=device)["kl"]

    assert run(guarded, "guard") == run(pare, "cpu")


@pytest.mark.parametrize(
    "options",
    [
        {"shape": {"hidden_size": 48, "num_layers": 1, "num_query_groups": 1}, "effort": "best"},
        {"method": "puzzle", "distill_blocks": True, "divisor": 64, "top_k": 2},
    ],
    ids=["shape", "puzzle"],
)
def test_prune(options, pare, guarded, prune_arguments, tiny, tmp_path):
    for command, device in (pare, "cpu"), (guarded, "guard"):
        arguments = prune_arguments(tiny, tmp_path / device, calib_size=2, score_size=1, **options)
        command.run(*arguments, device=device).succeeded()
    checkpoint.assert_same_bits(*(checkpoint.read_tensors(tmp_path / d) for d in ("guard", "cpu")))


def test_export(model, pare, guarded, tmp_path):
    for command, device in (pare, "cpu"), (guarded, "guard"):
        command.run("export", model, "-o", tmp_path / device, to="dense", device=device).succeeded()
    checkpoint.assert_same_bits(*(checkpoint.read_tensors(tmp_path / d) for d in ("guard", "cpu")))


def test_the_shipped_command_has_no_such_device(pare, tiny):
    pare.run("generate", tiny, prompt="a", device="guard").refused("guard")
