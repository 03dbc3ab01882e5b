"""A model that is wide enough for every group, and its quantized forms."""

import functools

import pytest


@pytest.fixture(scope="session")
def wide(tmp_path_factory):
    """Its keys and values have 64 rows, which is half a tile."""
    from reference import models

    folder = tmp_path_factory.mktemp("models") / "wide"
    return models.write(folder, "qwen2", hidden_size=128, intermediate_size=256)


@pytest.fixture(scope="session")
def written(quantize, wide, tmp_path_factory):
    """Gives the folder of `wide` as pare quantizes it. Keywords are flags."""

    @functools.cache
    def folder(qformat, to, **options):
        output = tmp_path_factory.mktemp("written") / qformat
        defaults = {"qformat": qformat, "to": to, "calib_size": 2, "no_verify": True}
        quantize(wide, output, **defaults | options).succeeded()
        return output

    return folder


@pytest.fixture
def export(pare, tmp_path_factory):
    def folder(model, **options):
        output = tmp_path_factory.mktemp("export") / "out"
        pare.run("export", model, "-o", output, **options).succeeded()
        return output

    return folder


@pytest.fixture
def decode(export):
    """Every tensor of a model, as pare decodes it to FP32."""
    from reference import checkpoint

    return lambda model: checkpoint.read_tensors(export(model, to="dense", dtype="f32"))
