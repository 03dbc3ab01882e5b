"""Folders that a release wrote open in every later one. The fixtures never change."""

from pathlib import Path

import pytest

from reference import checkpoint, corpus, decoder, metrics

VERSION_1 = Path(__file__).parent / "fixtures/manifest-v1"


def test_version_1_opens_whole(pare, prose):
    outcome = pare.run("inspect", VERSION_1, json=True)
    assert outcome.warnings == ""
    assert outcome.json["source"] == "/models/tiny"
    assert outcome.json["formats"] == {"nvfp4": 7, "bf16": 1}
    expected = metrics.score(decoder.load(VERSION_1), corpus.windows(VERSION_1, prose, 32, 8))
    reply = pare.score(VERSION_1, prose, seq_length=32, samples=8)
    assert reply["perplexity"] == pytest.approx(expected["perplexity"], rel=1e-3)


def test_new_manifests_keep_every_key(quantized):
    def keys(folder):
        manifest = checkpoint.read_json(folder / "pare/manifest.json")
        nested = {key: value for key, value in manifest.items() if isinstance(value, dict)}
        return {*manifest, *((key, inner) for key in nested for inner in nested[key])}

    assert keys(VERSION_1) <= keys(quantized("nvfp4"))


@pytest.mark.parametrize(("version", "words"), [(2, "newer"), (None, "version")])
def test_a_manifest_that_cannot_be_read_leaves_the_model_usable(version, words, pare, tmp_path):
    folder = checkpoint.copy(VERSION_1, tmp_path)
    with checkpoint.editing_json(folder / "pare/manifest.json") as manifest:
        manifest["version"] = version
    outcome = pare.run("inspect", folder, json=True)
    assert words in outcome.warnings
    assert "source" not in outcome.json
