"""More activations than stay in memory: calibration spills them, and scoring goes in waves."""

import pytest
import torch

from reference import checkpoint, corpus, metrics, models

pytestmark = pytest.mark.heavy

WIDTH, LENGTH = 4096, 64
ROWS = 100  # 105 MB of activations, against a limit of 96 MiB


@pytest.fixture(scope="module")
def wide(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models") / "wide"
    return models.write(folder, hidden_size=WIDTH, head_dim=16, intermediate_size=32)


@pytest.fixture(scope="module")
def text(tmp_path_factory):
    path = tmp_path_factory.mktemp("data") / "long.txt"
    path.write_text(" ".join(corpus.texts(400)).replace("\n", " "))
    return path


@pytest.fixture
def calibrate(pare, quantize_arguments, wide, text, tmp_path):
    def run(spill_folder):
        options = {"calib_data": text, "calib_size": ROWS, "no_verify": True}
        arguments = quantize_arguments(wide, tmp_path / "out", **options)
        return pare.run(*arguments, environment={"TMPDIR": str(spill_folder)})

    return run


def test_spilled_calibration_sees_every_row(calibrate, wide, text, tmp_path):
    (tmp_path / "spill").mkdir()
    assert calibrate(tmp_path / "spill").warnings == ""
    assert not list((tmp_path / "spill").iterdir())
    tensors = checkpoint.read_tensors(tmp_path / "out")
    expected = models.input_maxima(models.load(wide), corpus.windows(wide, text, LENGTH, ROWS))
    actual = {module: float(tensors[f"{module}.input_scale"]) * 6 * 448 for module in expected}
    assert actual == pytest.approx(expected, rel=1e-4)


def test_nowhere_to_spill(calibrate, tmp_path):
    calibrate(tmp_path / "absent").failed("TMPDIR", "absent")
    assert not list(tmp_path.iterdir())


def test_scoring_in_waves(pare, wide, text):
    expected = metrics.score(models.load(wide), corpus.windows(wide, text, LENGTH, ROWS))
    reply = pare.score(wide, text, samples=ROWS, against=wide)
    assert {key: reply[key] for key in expected} == pytest.approx(expected, rel=1e-5)


def test_a_reference_with_a_padded_vocabulary(pare, tiny, prose, tmp_path):
    padded = checkpoint.copy(tiny, tmp_path)
    with checkpoint.editing_json(padded / "config.json") as config:
        config["vocab_size"] += 37
    with checkpoint.editing_tensors(padded) as tensors:
        for name in "lm_head.weight", "model.embed_tokens.weight":
            tensors[name] = torch.cat([tensors[name], tensors[name][:37]])
    reply = pare.score(tiny, prose, against=padded)
    assert (reply["kl"], reply["top1_agreement"]) == (0, 1)
