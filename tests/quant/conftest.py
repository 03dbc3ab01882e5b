"""What the tests of the algorithms share."""

import functools

import pytest
import torch

from reference import checkpoint, models


@pytest.fixture(scope="session")
def uneven(tmp_path_factory):
    """A model like a trained one: its channels are correlated, and a few of them are huge."""
    folder = tmp_path_factory.mktemp("models") / "uneven"
    models.write(folder, "qwen2", [torch.float32], intermediate_size=192)
    generator = torch.Generator().manual_seed(1)
    with checkpoint.editing_tensors(folder) as tensors:
        mixing = torch.randn(64, 64, generator=generator) * 0.85 ** torch.arange(64)[:, None]
        tensors["model.embed_tokens.weight"] @= mixing * 4
        for group in models.fused_groups():
            block = group[0].rsplit(".", 2)[0]
            norm = {3: "input_layernorm", 2: "post_attention_layernorm"}.get(len(group))
            if norm:
                gains = (0.5 * torch.randn(64, generator=generator)).exp()
                gains[[5, 40]] *= 20
                tensors[f"{block}.{norm}.weight"] *= gains
                for module in group:
                    tensors[f"{module}.weight"] /= gains
    return folder


@pytest.fixture(scope="session")
def fitted(quantize, uneven, tmp_path_factory):
    """Gives the folder of `uneven` as an algorithm quantizes it, and the command's reply."""

    @functools.cache
    def result(qformat, algorithm, **options):
        output = tmp_path_factory.mktemp("fitted") / "out"
        options = {"qformat": qformat, "algorithm": algorithm, "calib_size": 32} | options
        return output, quantize(uneven, output, json=True, **options).json

    return result
