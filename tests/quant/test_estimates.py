"""What a run says before it starts."""

import pytest


@pytest.mark.parametrize("qformat", ["nvfp4", "w8a8", "q4_0"])
def test_a_dry_run_writes_nothing_and_knows_the_size(qformat, fitted, quantize, uneven, tmp_path):
    options = {"qformat": qformat, "algorithm": "max", "calib_size": 32}
    outcome = quantize(uneven, tmp_path / "out", dry_run=True, json=True, **options)
    assert not any(tmp_path.iterdir())
    assert all(word in outcome.stderr for word in ("memory", "disk"))
    expected, done = outcome.json["expected"], fitted(qformat, "max")[1]
    assert expected["output_bytes"] <= done["bytes"] < expected["output_bytes"] + 16_000
    assert expected["disk_bytes"] > expected["output_bytes"]


def test_more_work_is_expected_to_take_more(quantize, uneven, tmp_path):
    def expected(**options):
        reply = quantize(uneven, tmp_path / "out", dry_run=True, json=True, **options).json
        return reply["expected"]

    plain, best = expected(), expected(algorithm=None, effort="best", calib_size=5000)
    assert all(best[key] > plain[key] for key in ("memory_bytes", "disk_bytes", "seconds"))


def test_a_dry_run_makes_the_refusals_of_a_real_one(quantize, tiny, tmp_path):
    quantize(tiny, tmp_path / "out", qformat="int4", dry_run=True).refused("group-size")
    quantize(tiny, tmp_path / "out", qformat="q8_0", to="modelopt", dry_run=True).refused(
        "modelopt"
    )
    quantize(tiny, tiny, overwrite=True, dry_run=True).refused(tiny, "input")


def test_a_dry_run_looks_at_the_data_and_the_context(quantize, tiny, tmp_path):
    (tmp_path / "data").write_bytes(b"PAR1\x15" + bytes(99))
    quantize(tiny, tmp_path / "out", calib_data=tmp_path / "data", dry_run=True).failed("Parquet")
    assert "100000" in quantize(tiny, tmp_path / "out", seq_length=100_000, dry_run=True).warnings


def test_an_algorithm_that_meets_finished_codes(quantize, quantized, tmp_path):
    source = quantized("nvfp4")
    assert not quantize(source, tmp_path / "out", dry_run=True).warnings
    outcome = quantize(source, tmp_path / "out", algorithm=None, dry_run=True)
    assert "keep their codes" in outcome.warnings


def test_a_wider_target_needs_more_room_for_its_progress(quantize, tiny, tmp_path):
    narrow, wide = (
        quantize(tiny, tmp_path / "out", target_bits=bits, dry_run=True, json=True).json["expected"]
        for bits in (5, 12)
    )
    growth = wide["output_bytes"] - narrow["output_bytes"]
    assert wide["disk_bytes"] - narrow["disk_bytes"] == 2 * growth > 0


def test_a_fit_to_inputs_that_gguf_leaves_exact(quantize, uneven, tmp_path):
    job = {"algorithm": None, "to": "gguf", "dry_run": True}
    assert "weight-only qformat" in quantize(uneven, tmp_path / "out", **job).warnings
    assert not quantize(uneven, tmp_path / "out", qformat="w4a16_nvfp4", **job).warnings
