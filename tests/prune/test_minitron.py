"""Plain Minitron: its scores, what it keeps, and the checkpoints that it writes."""

import pytest
import torch
import transformers

from reference import checkpoint, corpus, minitron, models
from reference.cases import quick_and_slow

ROWS = corpus.random_rows(40, 7)
SLIDING = {"use_sliding_window": True, "sliding_window": 9}
BASE = {"num_hidden_layers": 3, "num_attention_heads": 8}
FAMILIES = {
    "llama": {"tie_word_embeddings": True},
    "biases": {"attention_bias": True, "mlp_bias": True},
    "mistral": {"family": "mistral", "sliding_window": 11},
    "qwen2": {"family": "qwen2", "max_window_layers": 2} | SLIDING,
    "qwen3": {
        "family": "qwen3",
        "head_dim": 16,
        "layer_types": ["sliding_attention", "full_attention", "sliding_attention"],
    }
    | SLIDING,
}
SHAPES = {
    "all": {"hidden_size": 48, "ffn_hidden_size": 99, "num_attention_heads": 6, "num_layers": 2},
    "groups": {"num_query_groups": 1, "dropped_layers": [0]},
    "both": {"num_key_value_heads": 1, "num_attention_heads": 2, "intermediate_size": 1},
}


def write(folder, family):
    return models.write(folder, dtypes=[torch.float32], **BASE | FAMILIES[family])


def assert_same_logits(actual, expected):
    torch.testing.assert_close(actual, expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize(
    ("more", "added"),
    [
        ({"no_refit": True, "calib_batch_size": 1}, 0),
        ({"no_refit": True, "calib_batch_size": 4}, 0),
        ({"effort": "default"}, 1),
        ({"effort": "best"}, 24 + 7),
    ],
)
def test_scores_are_pytorchs(more, added, prune, source, known_rows, tmp_path):
    """The rows that a refit adds, garbled or written, leave them as they are."""
    options, rows = known_rows
    reply = prune(source, tmp_path / "out", {}, json=True, **options | more).json
    assert reply["calibration"]["rows"] == len(rows) + added
    actual = minitron.importance(tmp_path / "out")
    expected = minitron.scores(models.load(source), rows)
    assert {key for key in actual if key.endswith("scores")} == expected.keys()
    for key, scores in expected.items():
        torch.testing.assert_close(actual[key].double(), scores, rtol=1e-4, atol=0, msg=key)


def test_the_highest_scores_are_kept_untouched(prune, source, known_rows, tmp_path):
    options, rows = known_rows
    shape = SHAPES["all"] | {"ffn_hidden_size": 40, "num_layers": 3}
    prune(source, tmp_path / "out", shape, no_refit=True, **options).succeeded()
    scores = minitron.scores(models.load(source), rows)
    old, new = checkpoint.read_tensors(source), checkpoint.read_tensors(tmp_path / "out")
    stream = scores["hidden.scores"].topk(48).indices
    assert torch.equal(new["lm_head.weight"], old["lm_head.weight"][:, stream])
    assert torch.equal(new["model.norm.weight"], old["model.norm.weight"][stream])
    for index, layer in enumerate(sorted(scores["layers.scores"].topk(3).indices.tolist())):
        before, after = f"model.layers.{layer}", f"model.layers.{index}"
        inner = scores[f"{before}.mlp.scores"].topk(40).indices
        heads = scores[f"{before}.self_attn.scores"].view(2, 4, 8).norm(dim=-1).topk(3).indices
        queries = torch.arange(64).view(2, 4, 8)[torch.arange(2)[:, None], heads].flatten()
        for name, outputs, inputs in [
            ("mlp.gate_proj", inner, stream),
            ("mlp.down_proj", stream, inner),
            ("self_attn.q_proj", queries, stream),
            ("self_attn.k_proj", slice(None), stream),
            ("self_attn.o_proj", stream, queries),
        ]:
            expected = old[f"{before}.{name}.weight"][outputs][:, inputs]
            assert torch.equal(new[f"{after}.{name}.weight"], expected), name


def test_groups_go_by_the_norm_of_their_scores(prune, source, known_rows, tmp_path):
    options, rows = known_rows
    prune(source, tmp_path / "out", {"num_query_groups": 1}, no_refit=True, **options).succeeded()
    scores = minitron.scores(models.load(source), rows)
    old, new = checkpoint.read_tensors(source), checkpoint.read_tensors(tmp_path / "out")
    for layer in range(4):
        name = f"model.layers.{layer}.self_attn"
        group = scores[f"{name}.scores"].view(2, -1).norm(dim=-1).argmax()
        key = f"{name}.k_proj.weight"
        assert torch.equal(new[key], old[key].view(2, 8, -1)[group])


@pytest.mark.parametrize("family", quick_and_slow([*FAMILIES], "biases", "qwen3"))
def test_sorting_alone_changes_no_logit(family, prune, tmp_path):
    source, output = write(tmp_path / "source", family), tmp_path / "out"
    whole = {"hidden_size": 64, "intermediate_size": 176, "num_attention_heads": 8}
    reply = prune(source, output, whole | {"num_key_value_heads": 2}, json=True).json
    assert reply["kl"] < 1e-6
    old, new = checkpoint.read_tensors(source), checkpoint.read_tensors(output)
    assert not any(torch.equal(old[f"{m}.weight"], new[f"{m}.weight"]) for m in models.linears(3))
    assert_same_logits(*(models.logits(models.load(m), ROWS) for m in (output, source)))


@pytest.mark.parametrize(
    ("family", "shape"),
    quick_and_slow(
        [(family, shape) for family in FAMILIES for shape in SHAPES],
        *((family, "all") for family in FAMILIES),
        ("qwen2", "groups"),
        ("qwen3", "groups"),
        ("biases", "both"),
    ),
)
def test_cutting_equals_masking(family, shape, prune, probe, tmp_path):
    source, output = write(tmp_path / "source", family), tmp_path / "out"
    reply = prune(source, output, SHAPES[shape], no_refit=True, json=True).json
    network = models.load(output)
    expected = models.logits(
        minitron.masked(models.load(source), minitron.importance(output)), ROWS
    )
    assert_same_logits(models.logits(network, ROWS), expected)
    assert_same_logits(probe.logits(output, ROWS), expected)
    assert reply["parameters"] == network.num_parameters()
    assert not reply["uneven"]


@pytest.mark.parametrize(("family", "kind"), [("llama", "mistral"), ("biases", "uneven_llama")])
def test_heads_that_do_not_divide_the_width(family, kind, prune, probe, tmp_path):
    """transformers refuses such a Llama."""
    source, output = write(tmp_path / "source", family), tmp_path / "out"
    outcome = prune(source, output, {"hidden_size": 60}, no_refit=True)
    assert ("loads only in transformers, llama.cpp" in outcome.warnings) == (family == "biases")
    network = models.load(output, trust_remote_code=family == "biases")
    assert network.config.model_type == kind
    expected = models.logits(
        minitron.masked(models.load(source), minitron.importance(output)), ROWS
    )
    assert_same_logits(models.logits(network, ROWS), expected)
    assert_same_logits(probe.logits(output, ROWS), expected)


def test_runtimes_that_take_another_head_size_are_ruled_out_first(prune, tiny, tmp_path):
    outcome = prune(tiny, tmp_path / "out", {"hidden_size": 48}, dry_run=True, json=True)
    assert outcome.json["runtimes"] == ["transformers"]
    assert "loads only in transformers" in outcome.warnings
    assert not list(tmp_path.iterdir())


def test_a_dry_run_looks_at_the_data(prune, tiny, tmp_path):
    data = tmp_path / "broken.jsonl"
    data.write_text('{"text": \n')
    shape = {"intermediate_size": 64}
    prune(tiny, tmp_path / "out", shape, calib_data=data, dry_run=True).failed("broken.jsonl")
    prune(tiny, tiny, shape, overwrite=True, dry_run=True).refused(tiny, "input")


def test_later_commands_rule_them_out_too(pare, prune, quantize, tiny, tmp_path):
    pruned, output = tmp_path / "pruned", tmp_path / "out"
    prune(tiny, pruned, {"hidden_size": 48}, no_refit=True).succeeded()
    for runtime in "vllm", "trtllm":
        pare.run("export", pruned, output=output, **{"for": runtime}).failed(runtime, "heads")
    assert "no runtime is known to load heads" in quantize(pruned, output).warnings


def test_a_multimodal_model_keeps_its_tower_and_its_width(prune, tmp_path):
    source, output = models.write_multimodal(tmp_path / "source"), tmp_path / "out"
    prune(source, output, {"hidden_size": 48}).failed("multimodal")
    prune(source, output, method="puzzle").failed("multimodal")
    prune(source, output, {"intermediate_size": 64.0, "dropped_layers": [0.0]}).succeeded()
    network = models.load(output, transformers.Mistral3ForConditionalGeneration)
    assert network.config.text_config.num_hidden_layers == 1
    old, new = checkpoint.read_tensors(source), checkpoint.read_tensors(output)
    towers = [name for name in old if "language_model" not in name]
    checkpoint.assert_same_bits(*({name: t[name] for name in towers} for t in (new, old)))


def test_types_companions_and_shards(prune, tmp_path):
    dtypes = [torch.bfloat16, torch.float32, torch.float16]
    source, output = models.write(tmp_path / "source", "qwen2", dtypes), tmp_path / "out"
    prune(source, output, {"hidden_size": 32}, max_shard_size="50KB").succeeded()
    old, new = checkpoint.read_tensors(source), checkpoint.read_tensors(output)
    assert {n: t.dtype for n, t in new.items()} == {n: t.dtype for n, t in old.items()}
    assert (output / checkpoint.INDEX).exists()
    for name in "tokenizer.json", "tokenizer_config.json", "generation_config.json":
        assert (output / name).read_bytes() == (source / name).read_bytes()
