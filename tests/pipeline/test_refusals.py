"""What is refused before anything runs."""

import shutil

import pytest

# Line 3 is the first that a case adds.
FIRST = "first: {inline: touch ran, output: made}\n"
QUANTIZE = "q:\n  command: quantize\n  model: <<first.output>>\n"


def refusal(shop, text, *words):
    line = shop.write(FIRST + text).run(*words).refused()
    assert [path.name for path in shop.home.iterdir()] == ["job.yaml"]
    return line


@pytest.mark.parametrize(
    ("text", "line", "named"),
    [
        ("t: {inline: a\nu: b", 4, "not YAML"),
        ("t:\n  inline: a\n  inline: b", 5, "twice; it is also at job.yaml:4"),
        (QUANTIZE + "  calib_size: 1\n  calib-size: 2", 7, "twice"),
        ("t: &a {inline: a, args: [*a]}", 3, "anchor"),
        ("t: {inline: a, <<: b}", 3, "takes a map"),
        ("t: !python/object {inline: a}", 3, "tag"),
        ('t: {inline: "a\\0b"}', 3, "NUL"),
        ("globl_vars: {a: b}", 3, "mean global_vars"),
        ("alow_to_fail: true", 3, "mean allow_to_fail"),
        ("t:\n  scirpt: a", 4, "mean script"),
        ("t: {script: a, inline: b}", 3, "both"),
        ("logs: {inline: a}", 3, "reserved"),
        ("../t: {inline: a}", 3, "cannot name"),
        ("t: {command: quantise}", 3, "mean quantize"),
        ("t: {command: run}", 3, "no command 'run'"),
        ("t: {command: inspect}", 3, "needs the key model"),
        ("t:\n  inline: a\n  enviroment: {}", 5, "mean environment"),
        (QUANTIZE + "  calib_sise: 4", 6, "mean calib_size"),
        (QUANTIZE + "  calib_size: many", 6, "not 'many'"),
        (QUANTIZE + "  calib_size: [1]", 6, "one value"),
        (QUANTIZE + "  no_verify: perhaps", 6, "true or false"),
        (QUANTIZE + "  qformat: nvfp5", 3, "nvfp5"),
        (QUANTIZE + "  qformat: nvfp5\n  calib_data: made/text", 3, "nvfp5"),
        (QUANTIZE + "  precision: fp64", 3, "fp64"),
        (QUANTIZE + "  seed: <<first.result.x>>\n  calib_size: 0", 7, "not '0'"),
        (QUANTIZE + "  calib_data: absent.txt", 6, "absent.txt, which does not exist"),
        (QUANTIZE + "  output: made", 6, "first and q both write"),
        (QUANTIZE + "  output: ./x/../made/in", 6, "inside an output of first"),
        (QUANTIZE + "  output: runs", 6, "run's own files"),
        (QUANTIZE + "  output: <<first.result.x>>", 6, "known before"),
        (QUANTIZE + "  output: <<q.output>>", 3, "itself"),
        (QUANTIZE + "  output: ~/q", 6, "~"),
        ("t: {command: inspect, model: ./absent}", 3, "absent"),
        ("t: {command: inspect, model: no/such-model}", 3, "no/such-model"),
        ("t: {command: inspect, model: job.yaml}", 3, "not a folder"),
        ("t: {script: absent.sh}", 3, "absent.sh"),
        ("t: {script: job.yaml}", 3, "chmod"),
        ("t: {script: echo a}", 3, "under args"),
        ("t: {script: echo, args: a b}", 3, "must be a list"),
        ("t: {inline: a, inputs: [f], output: f}", 3, "own input"),
        ("global_vars: {size: 1}\nt: {inline: <<global_vars.sise>>}", 4, "mean size"),
        ("global_vars: {size: 1}\nt: {inline: <<size>>}", 4, "mean <<global_vars.size>>"),
        ("global_vars: {size: 1}\nt: {inline: <<global_vars.size>}", 4, ">>"),
        ("global_vars: {a: }\nt: {inline: rm <<global_vars.a>>/x}", 4, "unset"),
        ("global_vars: {a: }\nt: {command: inspect, model: <<global_vars.a>>}", 4, "unset"),
        ("global_vars: {a: x<<global_vars.a>>}\nt: {inline: <<global_vars.a>>}", 3, "itself"),
        ("t: {inline: <<firt.output>>}", 3, "mean first"),
        ("t: {inline: <<first.ouput>>}", 3, "mean output"),
        ("t: {inline: a}\nu: {inline: <<t.output>>}", 4, "no output"),
        ("t: {inline: a, needs: firt}", 3, "mean first"),
        ("t: {inline: a, needs: t}", 3, "itself"),
        ("t: {inline: a, output: f, needs: u}\nu: {inline: a, inputs: f}", 3, "cycle: t, u"),
        ("t: {inline: a, skip: yes, output: f}\nu: {inline: <<t.output>>}", 4, "t is skipped"),
        ("t: {inline: a, skip: yes}\nu: {inline: <<t.result.x>>}", 4, "is skipped"),
    ],
)
def test_a_mistake_is_named_with_its_line(text, line, named, shop):
    error = refusal(shop, text)
    assert f"job.yaml:{line}: " in error
    assert named in error


@pytest.mark.parametrize(
    ("override", "named"),
    [
        ("sampels=3", "mean samples"),
        ("global_vars.sampels=3", "mean samples"),
        ("samples", "KEY=VALUE"),
        ("firt.skip=true", "mean first"),
        ("q.qfromat=fp8", "mean qformat"),
        ("q.calib_size=0", "not '0'"),
        ("q.model.x=1", "no part"),
        ("job_name=../up", "cannot name"),
    ],
)
def test_a_mistaken_override_is_named(override, named, shop):
    error = refusal(shop, QUANTIZE + "global_vars: {samples: 1}", override)
    assert f"the override {override}: " in error
    assert named in error


def doubling(item, leaf):
    levels = "".join(f"  v{i + 1}: &v{i + 1} {item.format(i=i)}\n" for i in range(28))
    return f"global_vars:\n  v0: &v0 {leaf}\n{levels}t: {{inline: <<global_vars.v28>>}}"


@pytest.mark.parametrize(
    ("text", "named"),
    [
        (doubling("[*v{i}, *v{i}]", "a"), "200000 values"),
        (doubling("<<global_vars.v{i}>>" * 2, "abcdefgh"), "bytes at most"),
        (doubling("<<global_vars.v{i}>>" * 2, "''"), "too large"),
        ("t: " + "[" * 100_000, "nested"),
        ("# " + "a" * 5_000_000, "4 MiB"),
    ],
    ids=["aliases", "long value", "empty values", "nesting", "size"],
)
def test_limits(text, named, shop):
    assert named in refusal(shop, text)


@pytest.mark.parametrize(
    ("data", "named"),
    [
        (b"", "a recipe is a map"),
        (b"pipeline:\n\tt: {}", "tabs"),
        (b"job_name:\xc2\xa0a\npipeline: {}", "no-break spaces"),
        (b"pipeline:", "no tasks"),
        (b"pipline: {}", "mean pipeline"),
        (b"task_0: {}", "under the key pipeline"),
        (b"job_name: a\n---\njob_name: b", "job.yaml:3: a second document"),
        (b"pipeline:\n  note: caf\xe9 au lait", "job.yaml:2: "),
    ],
)
def test_what_is_no_recipe(data, named, shop):
    (shop.home / "job.yaml").write_bytes(data)
    shop.run().refused(named)


def test_only_overwrite_replaces_what_no_run_wrote(shop, tiny):
    shutil.copytree(tiny, shop.home / "mine")
    shop.write(FIRST + f"t: {{command: export, model: {tiny}, to: dense, output: mine}}")
    shop.run().failed("job.yaml:3", "already exists")
    assert not (shop.home / "ran").exists()
    assert shop.states("first.skip=true", "--overwrite") == "skipped done"
    assert shop.states("first.skip=true", "t.dtype=f32") == "skipped done"
