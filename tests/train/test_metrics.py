"""A run's metrics, as JSON lines and as TensorBoard reads them."""

import json

import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from reference.command import Command

RECORDS = [
    {"step": 0, "held_out_loss": 3.25, "held_out_kl": None},
    *(
        {"step": step, "loss": 1 + step % 7 / 8, "lr": 1e-5, "tokens": 511}
        for step in (1, 128, 2**40)
    ),
]


@pytest.fixture
def write(build, tmp_path):
    def files(history, more):
        folder = tmp_path / "run"
        folder.mkdir(exist_ok=True)
        records = tmp_path / "records.json"
        records.write_text(json.dumps({"history": history, "more": more}))
        Command(build / "probe_metrics").run(folder, records).succeeded()
        return {path.name: path.read_bytes() for path in folder.iterdir()}

    return files


def test_tensorboard_and_json_give_every_number(write, tmp_path):
    lines = write([], RECORDS)["metrics.jsonl"].splitlines()
    assert [json.loads(line) for line in lines] == RECORDS

    events = EventAccumulator(str(tmp_path / "run")).Reload()
    assert events.file_version == 2
    assert set(events.Tags()["scalars"]) == {"held_out_loss", "loss", "lr", "tokens"}
    for tag in events.Tags()["scalars"]:
        expected = {record["step"]: record[tag] for record in RECORDS if tag in record}
        assert {s.step: s.value for s in events.Scalars(tag)} == pytest.approx(expected, rel=1e-7)


def test_a_resumed_run_drops_unsaved_steps_and_repeats_the_bytes(write):
    whole = write([], RECORDS)
    write([], RECORDS * 2)
    assert write(RECORDS[:2], RECORDS[2:]) == whole
