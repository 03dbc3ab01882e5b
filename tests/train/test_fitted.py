"""Training from what the default quantizer writes."""

import functools

import pytest

from reference import checkpoint


@pytest.fixture(scope="module")
def fitted(quantize, dense, tmp_path_factory):
    @functools.cache
    def folder(keep_latents):
        output = tmp_path_factory.mktemp("fitted") / "out"
        quantize(dense, output, algorithm=None, keep_latents=keep_latents).succeeded()
        return output

    return folder


@pytest.mark.parametrize("keep_latents", [False, True])
def test_zero_steps_give_the_same_file(keep_latents, fitted, train):
    expected = (fitted(keep_latents) / checkpoint.WEIGHTS).read_bytes()
    assert train(fitted(keep_latents), steps=0).contents[checkpoint.WEIGHTS] == expected


def test_training_starts_from_the_kept_latents(fitted, train):
    kept = checkpoint.read_tensors(fitted(True) / "pare/latents")
    checkpoint.assert_same_bits(train(fitted(True), steps=0, keep_latents=True).latents, kept)


def test_the_default_rate_is_lower_than_after_plain_rounding(
    fitted, student, train, pare, tmp_path
):
    def rate(model):
        return train(model, steps=0, lr=None).reply["lr"]

    assert rate(fitted(False)) < rate(student("nvfp4")) / 2
    pare.run(
        "export", fitted(False), output=tmp_path / "moved", to="compressed-tensors"
    ).succeeded()
    assert rate(tmp_path / "moved") == rate(fitted(False))
