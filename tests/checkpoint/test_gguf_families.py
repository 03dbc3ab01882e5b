"""GGUF files of experts, recurrent layers and Gemma, in llama.cpp and read back."""

import functools

import pytest

from reference import corpus, families, llama_cpp, models
from reference.cases import quick_and_slow
from reference.gguf_files import FILE
from reference.metrics import relative_error

ROWS = corpus.random_rows(40, 7)
WIDE = {"head_dim": 16, "num_attention_heads": 4, "hidden_size": 64, "intermediate_size": 128}
WIDE |= {"moe_intermediate_size": 64, "shared_expert_intermediate_size": 128}
DELTA = {"linear_key_head_dim": 64, "linear_value_head_dim": 64, "attention_bias": False}
MAMBA = {"mamba_head_dim": 32, "ssm_state_size": 16, "time_step_min": 1e-9}
MAMBA |= {"moe_shared_expert_intermediate_size": 128, "num_hidden_layers": 4}
GROUPS = {"n_group": 3, "topk_group": 2, "norm_topk_prob": False}
CASES = {
    "mixtral": ("mixtral", {}),
    "qwen3_moe": ("qwen3_moe", {"mlp_only_layers": [], "norm_topk_prob": True}),
    "qwen3_next": ("qwen3_next", DELTA),
    "qwen3_5": ("qwen3_5", DELTA | {"rope_scaling": None}),
    "qwen3_5_moe": ("qwen3_5_moe", DELTA),
    "gemma3": ("gemma3", {}),
    "nemotron_h": ("nemotron_h", MAMBA | {"hybrid_override_pattern": "M-*M", "mlp_bias": True}),
    "nemotron_h_moe": ("nemotron_h", MAMBA | GROUPS | {"hybrid_override_pattern": "ME*E"}),
}
EACH = quick_and_slow([*CASES], "qwen3_5_moe", "gemma3", "nemotron_h_moe")


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    @functools.cache
    def folder(name):
        case, changes = CASES[name]
        return families.write(tmp_path_factory.mktemp(name), case, **WIDE | changes)

    return folder


def distance(folder, prose, probe, model):
    scores = llama_cpp.score(folder / FILE, prose, 32, 2, *llama_cpp.EXACT_CACHE, bos=corpus.BOS)
    return scores.distance_to(probe.logits(model, scores.rows))


@llama_cpp.needed
@pytest.mark.parametrize("name", EACH)
def test_dense(name, source, pare, probe, prose, tmp_path):
    pare.run("export", source(name), output=tmp_path / "gguf", to="gguf").succeeded()
    # llama.cpp takes GELU from a table of halves.
    assert distance(tmp_path / "gguf", prose, probe, source(name)) < (
        3e-3 if "gemma" in name else 2e-4
    )
    pare.run("export", tmp_path / "gguf", output=tmp_path / "back", to="dense").succeeded()
    expected = probe.logits(source(name), ROWS)
    assert relative_error(probe.logits(tmp_path / "gguf", ROWS), expected) < 1e-4
    assert relative_error(models.logits(models.load(tmp_path / "back"), ROWS), expected) < 1e-4


@llama_cpp.needed
@pytest.mark.parametrize("name", EACH)
@pytest.mark.parametrize("qformat", quick_and_slow(["q4_0", "w4a16_nvfp4"], "w4a16_nvfp4"))
def test_quantized(qformat, name, source, quantize, probe, prose, tmp_path):
    """llama.cpp rounds inputs too, but stays far nearer to the file than to its source."""
    output = tmp_path / "out"
    outcome = quantize(source(name), output, qformat=qformat, to="gguf", algorithm=None).succeeded()
    near, far = (distance(output, prose, probe, model) for model in (output, source(name)))
    assert near < far / 3 or "ignores the nvfp4 scales" in outcome.warnings


@pytest.mark.parametrize("name", quick_and_slow(["mixtral", "nemotron_h_moe"], "nemotron_h_moe"))
def test_a_mix_gives_a_layers_experts_one_type(name, source, quantize, pare, tmp_path):
    quantize(source(name), tmp_path / "out", qformat="q4_k_m").succeeded()
    assert {"q5_0", "q8_0"} <= pare.json("inspect", tmp_path / "out")["formats"].keys()


def test_blocks_never_span_reordered_heads(quantize, pare, tmp_path):
    sizes = WIDE | DELTA | {"hidden_size": 256, "linear_num_value_heads": 4, "rope_scaling": None}
    model = families.write(tmp_path / "model", "qwen3_5", **sizes)
    outcome = quantize(model, tmp_path / "out", qformat="q4_k", exclude="*mlp*")
    assert "out_proj has 64 for each head" in outcome.warnings


@pytest.mark.parametrize(
    ("case", "changes", "words"),
    [
        ("qwen3_moe", {"norm_topk_prob": True}, "plain MLP"),
        ("qwen3_moe", {"mlp_only_layers": []}, "norm_topk_prob"),
        ("qwen3_5", {}, "differ in size"),
        ("gemma3", {"layer_types": ["full_attention", "sliding_attention"]}, "period"),
        ("gemma3", {"layer_types": ["sliding_attention"] * 2}, "period"),
        ("nemotron_h", {}, "plain MLP"),
        ("nemotron_h", {"hybrid_override_pattern": "ME*EM"}, "ssm_state_size"),
    ],
)
def test_what_llama_cpp_would_compute_otherwise(case, changes, words, of_family, pare, tmp_path):
    model = families.write(tmp_path / "model", case, **changes) if changes else of_family(case)
    pare.run("export", model, output=tmp_path / "out", to="gguf").failed(words)


def test_a_pruned_shape_says_whether_llama_cpp_runs_it(source, prune, tmp_path):
    for shape, runs in ({"moe_intermediate_size": 32}, True), ({"dropped_layers": [0]}, False):
        reply = prune(source("nemotron_h_moe"), tmp_path / "out", shape, dry_run=True, json=True)
        assert ("llama.cpp" in reply.json["runtimes"]) == runs == ("loads only" not in reply.stderr)
