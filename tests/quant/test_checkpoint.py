"""The folder that `pare quantize` writes, and what it says about it."""

import re

import pytest
import torch
from safetensors import safe_open

from reference import checkpoint, corpus, decoder, metrics, models
from reference.decoder import QFORMATS


def layout(folder):
    return {name: (t.dtype, t.shape) for name, t in checkpoint.read_tensors(folder).items()}


@pytest.mark.parametrize("qformat", QFORMATS)
def test_tensors_are_laid_out_as_model_optimizers(qformat, quantized, exported):
    assert layout(quantized(qformat)) == layout(exported(qformat))
    with safe_open(quantized(qformat) / checkpoint.WEIGHTS, "pt") as file:
        assert file.metadata()["format"] == "pt"


@pytest.mark.parametrize("qformat", QFORMATS)
def test_configs_say_what_model_optimizers_do(qformat, quantized, exported):
    def essentials(folder):
        """Older runtimes take the group size from the groups, and none needs the embedding."""
        separate = checkpoint.read_json(folder / "hf_quant_config.json")
        embedded = checkpoint.read_json(folder / "config.json")["quantization_config"]
        assert separate.pop("producer").keys() == {"name", "version"}
        assert embedded.pop("producer").keys() == {"name", "version"}
        assert embedded.pop("group_size", 16) == 16
        for owner, key in (separate["quantization"], "exclude_modules"), (embedded, "ignore"):
            owner[key] = set(owner[key]) - {"model.embed_tokens"}
        return separate, embedded

    assert essentials(quantized(qformat)) == essentials(exported(qformat))


def test_the_rest_of_the_config_is_the_sources(quantized, tiny):
    config = checkpoint.read_json(quantized("nvfp4") / "config.json")
    del config["quantization_config"]
    assert config == checkpoint.read_json(tiny / "config.json")


def test_companion_files_are_copied_and_other_weights_are_not(quantize, tiny, tmp_path):
    source = checkpoint.copy(tiny, tmp_path)
    (source / "chat_template.jinja").write_bytes(b"{{ messages }}\r\n")
    (source / "preprocessor_config.json").write_text('{"size":   224}')
    (source / "special_tokens_map.json").write_text('{"eos_token": "</s>"}')
    (source / "tokenizer.model").write_bytes(bytes(range(256)))
    (tmp_path / "blob").write_text("#version: 0.2\n")
    (source / "merges.txt").symlink_to("../blob")
    companions = checkpoint.contents(source)
    del companions["config.json"], companions[checkpoint.WEIGHTS]
    strays = {"pytorch_model.bin", "consolidated.safetensors", "model.gguf"}
    for name in strays:
        (source / name).write_bytes(b"stale")

    quantize(source, tmp_path / "out").succeeded()
    written = checkpoint.contents(tmp_path / "out")
    assert {name: written.get(name) for name in companions} == companions
    assert not strays & written.keys()
    assert not any(path.is_symlink() for path in (tmp_path / "out").rglob("*"))


def test_unknown_tensors_are_carried_or_reported(quantize, tiny, tmp_path):
    source = checkpoint.copy(tiny, tmp_path)
    extras = {"mtp.fc.weight": torch.ones(16, 32), "step_count": torch.tensor(7)}
    with checkpoint.editing_tensors(source) as tensors:
        tensors |= extras
    warnings = quantize(source, tmp_path / "out").warnings
    written = checkpoint.read_tensors(tmp_path / "out")
    for name, tensor in extras.items():
        assert torch.equal(written[name], tensor) if name in written else name in warnings


@pytest.mark.parametrize("head", ["absent", "equal", "diverged"])
def test_tied_embeddings(head, quantize, tmp_path):
    source, output = models.write(tmp_path / "source", tie_word_embeddings=True), tmp_path / "out"
    with checkpoint.editing_tensors(source) as tensors:
        if head != "absent":
            tensors["lm_head.weight"] = tensors["model.embed_tokens.weight"].clone()
        if head == "diverged":
            tensors["lm_head.weight"][-1, -1] += 1
    quantize(source, output).succeeded()

    config = checkpoint.read_json(output / "config.json")
    assert config["tie_word_embeddings"] == (head != "diverged")
    assert ("lm_head.weight" in layout(output)) == (head == "diverged")
    assert "lm_head" in config["quantization_config"]["ignore"]


def test_shards(pare, quantize, quantized, tiny, prose, tmp_path):
    output = tmp_path / "out"
    quantize(tiny, output, max_shard_size="50KB").succeeded()
    tensors = checkpoint.read_tensors(output)
    checkpoint.assert_same_bits(tensors, checkpoint.read_tensors(quantized("nvfp4")))

    index = checkpoint.read_json(output / checkpoint.INDEX)
    assert index["weight_map"].keys() == tensors.keys()
    assert index["metadata"]["total_size"] == sum(t.nbytes for t in tensors.values())
    files = sorted(path.name for path in output.glob("*.safetensors"))
    assert len(files) > 2
    for number, file in enumerate(files, 1):
        assert file == f"model-{number:05}-of-{len(files):05}.safetensors"
        assert sum(t.nbytes for n, t in tensors.items() if index["weight_map"][n] == file) <= 50_000
    scores = [pare.score(folder, prose)["perplexity"] for folder in (output, quantized("nvfp4"))]
    assert scores[0] == scores[1]


def test_the_manifest_names_the_source(quantized, tiny):
    manifest = checkpoint.read_json(quantized("nvfp4") / "pare/manifest.json")
    assert manifest["version"] == 1
    assert manifest["source"]["name"] == str(tiny)


@pytest.mark.parametrize("qformat", QFORMATS)
def test_the_summary(qformat, quantize, tiny, tmp_path):
    output = tmp_path / "out"
    reply = quantize(tiny, output, qformat=qformat, json=True).json
    source = models.load(tiny)
    bits = 8 * sum(tensor.nbytes for tensor in checkpoint.read_tensors(output).values())
    assert (reply["output"], reply["qformat"], reply["algorithm"]) == (str(output), qformat, "max")
    assert reply["parameters"] == source.num_parameters()
    assert reply["bits_per_weight"] == pytest.approx(bits / source.num_parameters(), rel=1e-4)
    assert reply["bytes"] == (output / checkpoint.WEIGHTS).stat().st_size
    assert reply["source_bytes"] == (tiny / checkpoint.WEIGHTS).stat().st_size
    assert reply["quantized_layers"] == len(models.linears())

    # Other rows of the same kind of text.
    rows = [corpus.encode(corpus.text_of_length(64, seed)) for seed in range(16)]
    expected = metrics.score(decoder.load(output), rows, against=source)
    assert reply["kl"] == pytest.approx(expected["kl"], rel=0.3)
    assert reply["top1_agreement"] == pytest.approx(expected["top1_agreement"], abs=0.12)
    assert reply["collapsed"] is False


def test_the_summary_for_people(quantize, tiny, tmp_path):
    reply = quantize(tiny, tmp_path / "json", json=True).json
    outcome = quantize(tiny, tmp_path / "text").succeeded()
    printed = [float(number) for number in re.findall(r"\d+\.\d+", outcome.stdout)]
    for figure in reply["bits_per_weight"], reply["kl"], 100 * reply["top1_agreement"]:
        assert pytest.approx(figure, rel=0.02) in printed
    assert "memory" in outcome.stderr and "disk" in outcome.stderr


def test_a_collapse_is_flagged(quantize, tiny, tmp_path):
    """A head this sharp turns every changed choice into a confident mistake."""
    source = checkpoint.copy(tiny, tmp_path)
    with checkpoint.editing_tensors(source) as tensors:
        tensors["lm_head.weight"] *= 32
    outcome = quantize(source, tmp_path / "out", json=True)
    assert outcome.json["kl"] > 1.5
    assert outcome.json["collapsed"] is True
    assert "collapse" in outcome.warnings
