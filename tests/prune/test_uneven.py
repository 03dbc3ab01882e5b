"""Models whose layers differ, in every command and in other runtimes."""

import functools

import pytest
import torch

from reference import checkpoint, corpus, llama_cpp, minitron, models
from reference.gguf_files import FILE

NONE = {"no_op": True}
# llama.cpp cannot do without the first layer's attention, nor without an MLP after an attention.
LAYERS = [
    {"attention": NONE, "ffn": {"intermediate_size": 96}},
    {"attention": {"num_key_value_heads": 1}, "ffn": NONE},
    {"attention": NONE, "ffn": NONE},
    {"attention": NONE},
    {"attention": {"num_attention_heads": 2}, "ffn": {"intermediate_size": 32}},
    {"ffn": NONE},
]
FAMILIES = {
    "llama": {"attention_bias": True, "mlp_bias": True, "tie_word_embeddings": True},
    "mistral": {"family": "mistral", "sliding_window": None},
    "ministral": {
        "family": "mistral",
        "sliding_window": 9,
        "head_dim": 16,
        "layer_types": ["sliding_attention", "full_attention"] * 3,
    },
    "qwen2": {"family": "qwen2"},
    "qwen3": {
        "family": "qwen3",
        "head_dim": 16,
        "use_sliding_window": True,
        "sliding_window": 9,
        "max_window_layers": 3,
    },
}
ROWS = corpus.random_rows(40, 7)
PROMPT = "kalo mi du"


@pytest.fixture(scope="module")
def pruned(prune, tmp_path_factory):
    @functools.cache
    def folder(family):
        home = tmp_path_factory.mktemp("uneven")
        settings = {"num_hidden_layers": len(LAYERS), "intermediate_size": 128} | FAMILIES[family]
        source = models.write(home / "source", dtypes=[torch.float32], **settings)
        prune(source, home / family, {"block_configs": LAYERS}, no_refit=True).succeeded()
        return home / family

    return folder


def load(folder):
    return models.load(folder, trust_remote_code=True)


def assert_same_logits(actual, expected, tolerance=1e-4):
    torch.testing.assert_close(actual, expected, atol=tolerance, rtol=0)


@pytest.mark.parametrize("family", FAMILIES)
def test_transformers_gives_pares_logits(family, pare, pruned, probe):
    folder = pruned(family)
    network = load(folder)
    masked = minitron.masked(models.load(folder.parent / "source"), minitron.importance(folder))
    expected = models.logits(masked, ROWS)
    assert_same_logits(models.logits(network, ROWS), expected)
    assert_same_logits(probe.logits(folder, ROWS), expected)
    assert len(network.config.block_configs) == 5
    described = pare.json("inspect", folder)
    assert (described["parameters"], described["uneven"]) == (network.num_parameters(), True)
    assert pare.json("inspect", folder.parent / "source")["uneven"] is False

    prompt = corpus.encode(PROMPT, special_tokens=True)
    cached = network.generate(torch.tensor([prompt]), max_new_tokens=12, eos_token_id=None)
    tokens = models.greedy(masked, prompt, 12)
    assert cached[0, len(prompt) :].tolist() == tokens
    [own] = pare.generate(folder, [PROMPT], max_tokens=12, temperature=0)
    assert own["ids"] == tokens[: len(own["ids"])]


def test_transformers_does_not_take_it_for_an_even_one(pruned):
    with pytest.raises(ValueError, match="trust_remote_code"):
        models.load(pruned("mistral"), trust_remote_code=False)


@pytest.mark.parametrize("family", ["llama", "mistral", "qwen2"])
def test_gguf(family, pare, pruned, probe, prose, tmp_path):
    folder, output = pruned(family), tmp_path / "gguf"
    pare.run("export", folder, output=output, **{"for": "llama.cpp"}).succeeded()
    expected = probe.logits(folder, ROWS)
    assert_same_logits(probe.logits(output, ROWS), expected)
    pare.run("export", output, output=tmp_path / "back", to="dense").succeeded()
    assert_same_logits(models.logits(load(tmp_path / "back"), ROWS), expected)


@llama_cpp.needed
@pytest.mark.parametrize("family", ["llama", "mistral", "qwen2"])
def test_llama_cpp(family, pare, pruned, probe, prose, tmp_path):
    pare.run("export", pruned(family), output=tmp_path / "gguf", to="gguf").succeeded()
    file = tmp_path / "gguf" / FILE
    scores = llama_cpp.score(file, prose, 32, 2, *llama_cpp.EXACT_CACHE, bos=corpus.BOS)
    assert scores.distance_to(probe.logits(pruned(family), scores.rows)) < 2e-4


@llama_cpp.needed
def test_llama_cpp_runs_a_quantized_one(quantize, pruned, probe, prose, tmp_path):
    quantize(pruned("mistral"), tmp_path / "out", qformat="q4_0", algorithm=None).succeeded()
    scores = llama_cpp.score(tmp_path / "out" / FILE, prose, 32, 2, bos=corpus.BOS)
    assert scores.distance_to(probe.logits(tmp_path / "out", scores.rows)) < 0.04


def test_runtimes_that_cannot_load_it_are_refused(pare, pruned, tmp_path):
    output = tmp_path / "out"
    pare.run("export", pruned("qwen3"), output=output, to="gguf").failed("qwen3", "uneven")
    for runtime in "vllm", "trtllm":
        pare.run("export", pruned("llama"), output=output, **{"for": runtime}).failed(runtime)


def test_quantizing_and_training(pare, quantize, pruned, probe, documents, tmp_path):
    folder = pruned("qwen2")
    options = {"qformat": "w4a16", "group_size": 32, "algorithm": None, "json": True}
    reply = quantize(folder, tmp_path / "small", **options).json
    assert reply["layout"] == "compressed-tensors"
    assert 0 < reply["kl"] < 0.1
    steps = {"data": documents, "steps": 8, "seq_length": 32, "batch_size": 2, "lr": 1e-3}
    for start in folder, tmp_path / "small":
        output = tmp_path / f"trained-{start.name}"
        losses = pare.json(
            "train", start, output=output, teacher=folder.parent / "source", **steps
        )["losses"]
        assert losses[-1] < losses[0]
        assert_same_logits(models.logits(load(output), ROWS), probe.logits(output, ROWS))


def test_an_even_result_sheds_the_modeling_file(prune, pruned, tmp_path):
    source, output = pruned("llama"), tmp_path / "out"
    prune(source, output, {"dropped_layers": [0, 1, 2, 4]}, no_refit=True).succeeded()
    assert not list(output.glob("*.py"))
    assert type(models.load(output)).__name__ == "LlamaForCausalLM"


@pytest.mark.parametrize(
    ("entry", "mentions"),
    [
        ({"attention": {"replace_with_linear": True}}, ["[1]", "replace_with_linear"]),
        ({"subblock_configs": []}, ["[1]", "subblock_configs"]),
        ({"attention": {"num_attention_heads": 3}}, ["[1]", "must divide"]),
        ({"attention": NONE, "ffn": {"intermediate_size": 0}}, ["[1]", "intermediate_size"]),
        ({"attention": NONE, "ffn": 4}, ["[1]", "objects"]),
        ({}, ["layers.1.self_attn.q_proj", "shape"]),
        (None, ["an entry for each"]),
    ],
)
def test_block_configs_that_are_refused(entry, mentions, pare, pruned, tmp_path):
    folder = checkpoint.copy(pruned("mistral"), tmp_path)
    with checkpoint.editing_json(folder / "config.json") as config:
        config["block_configs"][1:2] = [] if entry is None else [entry]
    pare.run("inspect", folder).failed(*mentions)
