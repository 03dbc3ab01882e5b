"""Tasks with for_each, on this machine."""

import json

import pytest

FAN = """
    global_vars: {words: [a b, "$c'", d]}
    shout:
      for_each: <<global_vars.words>>
      inline: |
        test ! -e runs/job/stages/shout.json
        test ! -e "break <<item>>"
        printf %s "<<item>>" >"<<shout.output>>"
        echo "{\\"size\\": $(wc -c <"<<shout.output>>")}"
      output: <<run_dir>>/shout/<<item>>
    join:
      inline: |
        cat <<shout.outputs.1>> <<shout.output>>/d >all
        echo <<shout.result.parts.0.size>> >>all
"""


def manifest(shop, name):
    return json.loads((shop.folder / f"stages/{name}.json").read_text())


def test_a_part_for_each_item_and_only_changed_ones_again(shop):
    stages = shop.write(FAN).stages()
    assert list(stages) == ["shout.0", "shout.1", "shout.2", "shout", "join"]
    assert stages["join"]["needs"] == ["shout"]
    assert (shop.home / "all").read_text() == "$c'd3\n"
    assert manifest(shop, "shout")["result"] == {"parts": [{"size": 3}, {"size": 3}, {"size": 1}]}
    assert shop.states() == "cached cached cached cached cached"
    assert shop.states("words.1=other") == "cached done cached done done"
    assert (shop.home / "all").read_text() == "otherd3\n"


def test_a_failed_part_leaves_its_log_in_the_manifest(shop):
    (shop.home / "break $c'").touch()
    assert shop.write(FAN).states(status=1) == "done failed done failed blocked"
    whole = manifest(shop, "shout")
    assert (whole["state"], whole["log"]) == ("failed", str(shop.folder / "logs/shout.1.log"))
    (shop.home / "break $c'").unlink()
    assert shop.states() == "cached done cached done done"


def test_parts_in_the_numbered_chain(shop):
    shop.write("""
        task_0: {inline: echo first >seen}
        task_1: {inline: echo <<item>> >>seen, for_each: [a, b]}
        task_2: {inline: echo last >>seen}
    """)
    stages = shop.stages()
    assert (shop.home / "seen").read_text() == "first\na\nb\nlast\n"
    assert stages["task_1.1"]["needs"] == ["task_0"]
    assert "task_1" in stages["task_2"]["needs"]


@pytest.mark.parametrize(
    ("tasks", "mention"),
    [
        ("a: {inline: x, for_each: []}", "from 1 to 1000"),
        ("a: {inline: echo <<item>>}", "for_each"),
        ("a: {inline: x, for_each: [1, 2], output: same}", "a.0 and a.1 both write"),
        ("a: {inline: x, for_each: [1, 2], needs: [a]}", "cycle"),
        ("a: {inline: x, for_each: [1], output: o}\nb: {inline: <<a.output>>}", "a.outputs.0"),
        ("a: {inline: x, for_each: [1], output: o}\nb: {inline: <<a.outputs.1>>}", "no part a.1"),
        ("a: {command: inspect, model: m, ranks: 2}", "one process"),
        ("a: {inline: x, ranks: 0}", "whole number"),
    ],
)
def test_refusals(tasks, mention, shop):
    shop.write(tasks).run().misused("job.yaml:", mention)
