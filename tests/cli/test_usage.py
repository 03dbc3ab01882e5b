"""Help, flags and the ways to get them wrong."""

import re
import shlex
import subprocess

import pytest

from reference import checkpoint
from reference.command import Command

COMMON = ["--json", "--threads", "--seed", "--device", "--precision", "--quiet", "--overwrite"]
FLAGS = {
    "inspect": [],
    "tokenize": ["--data", "--special-tokens"],
    "generate": ["--prompt", "--max-tokens", "--temperature", "--ignore-eos"],
    "eval": ["--task", "--data", "--against", "--seq-length", "--samples"],
    "quantize": [
        *("--qformat", "--algorithm", "--effort", "--include", "--exclude", "--no-verify"),
        *("--calib-data", "--calib-size", "--calib-batch-size", "--seq-length", "--no-pack"),
        "--max-shard-size",
    ],
    "train": ["--fp8", "--fp8-recipe", "--fp8-param"],
    "grpo": [
        "--data",
        "--reward",
        "--steps",
        "--batch-size",
        "--group-size",
        "--max-tokens",
        "--lr",
    ],
    "export": ["--to", "--dtype"],
    "report": ["--output"],
}


def test_help_lists_the_commands(pare):
    printed = pare.run("--help").succeeded().stdout
    assert all(command in printed for command in FLAGS)


def test_no_arguments(pare):
    outcome = pare.run()
    assert outcome.status == 2
    assert outcome.stderr


@pytest.mark.parametrize("command", FLAGS)
def test_help_has_every_flag_and_an_example(command, pare):
    printed = pare.run(command, "--help").succeeded().stdout
    assert [flag for flag in FLAGS[command] + COMMON if flag not in printed] == []
    assert f"pare {command} " in printed.partition("Example")[2]
    assert max(map(len, printed.splitlines())) <= 100


@pytest.mark.parametrize(
    ("line", "named"),
    [
        ("quantise MODEL", "quantise"),
        ("inspect", "MODEL"),
        ("inspect MODEL surplus", "surplus"),
        ("inspect MODEL --jsno", "--jsno"),
        ("inspect MODEL --qformat nvfp4", "--qformat"),
        ("inspect MODEL --threads", "--threads"),
        ("inspect MODEL --threads two", "two"),
        ("inspect MODEL --threads -1", "--threads"),
        ("inspect MODEL --seed 99999999999999999999999", "--seed"),
        ("tokenize MODEL", "--data"),
        ("generate MODEL", "--prompt"),
        ("generate MODEL --prompt a --max-tokens 3x", "3x"),
        ("generate MODEL --prompt a --temperature -1", "temperature"),
        ("generate MODEL --prompt a --temperature nan", "temperature"),
        ("generate MODEL --prompt a --precision fp64", "fp64"),
        ("generate MODEL --prompt a --device abacus", "abacus"),
        ("eval MODEL --task ppl", "--data"),
        ("eval MODEL --task trivia --data DATA", "trivia"),
        ("eval MODEL --task ppl --data DATA --seq-length 1", "length"),
        ("quantize MODEL --qformat nvfp4", "-o"),
        ("quantize MODEL -o OUT --qformat nvfp5", "nvfp5"),
        ("quantize MODEL -o OUT --qformat nvfp4 --algorithm magic", "magic"),
        ("quantize MODEL -o OUT --qformat nvfp4 --effort heroic", "heroic"),
        ("quantize MODEL -o OUT --qformat nvfp4 --calib-sise 4", "--calib-sise"),
        ("quantize MODEL -o OUT --qformat nvfp4 --calib-size 0", "--calib-size"),
        ("quantize MODEL -o OUT --qformat nvfp4 --max-shard-size 5parsecs", "5parsecs"),
        ("export MODEL -o OUT", "--to"),
        ("export MODEL -o OUT --to onnx", "onnx"),
        ("export MODEL -o OUT --to dense --dtype f8", "f8"),
    ],
)
def test_misuse_is_named(line, named, pare, tiny, prose, tmp_path):
    paths = {"MODEL": tiny, "DATA": prose, "OUT": tmp_path / "out"}
    pare.run(*(paths.get(word, word) for word in shlex.split(line))).misused(named)
    assert not any(tmp_path.iterdir())


def test_an_unknown_format_lists_the_known(quantize, tiny, tmp_path):
    quantize(tiny, tmp_path / "out", qformat="int3").misused("nvfp4", "w4a16_nvfp4", "fp8")


def test_the_list_of_formats_has_all_that_are_offered(pare):
    listed = re.findall(r"^  (\S+)", pare.run("quantize", qformat="list").succeeded().stdout, re.M)
    _, *offered = pare.run("--complete", "quantize", "--qformat", "").stdout.split()
    assert {"nvfp4", "int4", "q4_k_m"} <= set(offered) < set(listed)
    described = pare.run("quantize", qformat="list", json=True).json["qformats"]
    assert [qformat["name"] for qformat in described] == listed


@pytest.mark.parametrize(("qformat", "hint"), [("fp8", "--to gguf"), ("q8_0", "x.gguf/model.gguf")])
def test_an_output_named_as_a_file(qformat, hint, quantize, tiny, tmp_path):
    outcome = quantize(tiny, tmp_path / "x.gguf", qformat=qformat, dry_run=True).succeeded()
    assert hint in outcome.warnings


def test_an_unfinished_output_as_a_model(pare, tmp_path):
    (tmp_path / "out.partial").mkdir()
    pare.run("inspect", tmp_path / "out").refused("not finished")


def test_an_unknown_instruction_level(pare, tiny):
    pare.run("generate", tiny, prompt="a", environment={"PARE_CPU": "avx3"}).refused("avx3")


def test_a_missing_folder(pare, tmp_path):
    pare.run("inspect", tmp_path / "absent").refused("absent")


@pytest.mark.parametrize("spelling", ["--seq-length 9", "--seq_length 9", "--seq-length=9"])
def test_spellings_of_a_flag(spelling, pare, tiny, prose):
    reply = pare.json("eval", *spelling.split(), tiny, task="ppl", data=prose, samples=1)
    assert reply["tokens"] == 8


def test_a_result_that_cannot_be_printed(pare, tiny):
    with open("/dev/full", "w") as full:
        assert subprocess.run(pare.words("inspect", tiny), stdout=full).returncode == 1


def test_the_example_program(build, tiny, tmp_path):
    Command(build / "example_quantize").run(tiny, tmp_path / "out").succeeded()
    assert len(checkpoint.quantized_modules(checkpoint.read_tensors(tmp_path / "out"))) == 14


def test_paths_are_checked_before_the_model_is_fetched(pare, tiny, tmp_path):
    model, absent = "./no model", tmp_path / "absent.txt"
    pare.run("eval", model, data=absent).failed(absent)
    pare.run("quantize", model, "-o", tmp_path / "out", calib_data=absent).failed(absent)
    pare.run("quantize", model, "-o", tiny).failed(tiny)
    pare.run("export", model, "-o", tiny, to="dense").failed(tiny)


@pytest.mark.parametrize(
    ("line", "hint"),
    [
        ("quantise m", "mean quantize"),
        ("qad m", "pare train"),
        ("quantize m -o out --qformat nvpf4", "mean nvfp4"),
        ("quantize m -o out --qformat gguf", "q4_k_m"),
        ("quantize m --qfromat fp8", "mean --qformat"),
        ("quantize m --data x", "mean --calib-data"),
        ("generate m --max-new-tokens 3", "mean --max-tokens"),
        ("quantize m -o --qformat fp8", "--output needs a value"),
    ],
)
def test_a_slip_gets_a_hint(line, hint, pare):
    pare.run(*line.split()).misused(hint)


def test_number_types_go_by_several_names(pare, tiny, prose):
    assert pare.score(tiny, prose, precision="bfloat16")["precision"] == "bf16"
    assert pare.score(tiny, prose, precision="f32")["precision"] == "fp32"
