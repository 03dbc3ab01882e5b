import functools

import pytest
import torch

from reference import checkpoint, corpus, models


@pytest.fixture(scope="session")
def source(tmp_path_factory):
    """A model like a trained one: its channels are correlated, and its layers unequal."""
    shape = {"num_hidden_layers": 4, "intermediate_size": 96, "num_attention_heads": 8}
    folder = tmp_path_factory.mktemp("models") / "source"
    models.write(folder, "mistral", [torch.float32], sliding_window=None, **shape)
    generator = torch.Generator().manual_seed(1)
    mixing = torch.randn(64, 64, generator=generator) * 0.85 ** torch.arange(64)[:, None] / 2
    with checkpoint.editing_tensors(folder) as tensors:
        tensors["model.embed_tokens.weight"] @= mixing * 8
        for layer, (attention, mlp) in enumerate([(1, 1), (0.1, 0.7), (0.4, 0.1), (0.8, 0.5)]):
            for name, gain in ("self_attn.o_proj", attention), ("mlp.down_proj", mlp):
                key = f"model.layers.{layer}.{name}.weight"
                tensors[key] = (mixing.T @ tensors[key] * gain).contiguous()
    return folder


@pytest.fixture(scope="session")
def known_rows(tmp_path_factory):
    """Options that calibrate on one text, and the rows that it gives."""
    count, length = 6, 32
    text = corpus.text_of_length(count * length)
    data = corpus.write_jsonl(tmp_path_factory.mktemp("data") / "text.jsonl", [text])
    options = {"calib_data": data, "calib_size": count, "seq_length": length}
    return options, torch.tensor(corpus.encode(text)).view(count, length).tolist()


@pytest.fixture(scope="session")
def searched(prune, source, tmp_path_factory):
    """Gives the folder that a search of `source` writes, and the command's reply."""
    cache = tmp_path_factory.mktemp("cache")

    @functools.cache
    def result(**options):
        output = tmp_path_factory.mktemp("searched") / "out"
        options = {key: list(v) if isinstance(v, tuple) else v for key, v in options.items()}
        defaults = {"cache": cache, "effort": None if options.get("no_refit") else "fast"}
        return output, prune(source, output, json=True, **defaults | options).json

    return result
