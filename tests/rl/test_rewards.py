"""The rewards of `pare grpo`, through probe_reward."""

import json
import random
import re
import shlex
import subprocess
import sys
import time
from decimal import Decimal
from fractions import Fraction
from pathlib import Path

import pytest

MANUAL = Path(__file__).resolve().parents[2] / "docs" / "rewards.md"
PYTHON = f"{shlex.quote(sys.executable)} -IS"
BRIEF = 0.25  # seconds, for commands that are meant to time out
HANGS = "while read -r line; do case $line in *hang*) sleep 60;; esac; echo 1; done"


@pytest.fixture(scope="module")
def ask(build):
    """One probe serves all tests. SIGPIPE has its default action there."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "encoding": "utf-8"}
    with subprocess.Popen([build / "probe_reward"], **pipes) as probe:

        def ask(name, attempts=(), seconds=30, **more):
            attempts = [{"completion": one} if isinstance(one, str) else one for one in attempts]
            request = {"name": name, "seconds": seconds, "attempts": attempts} | more
            print(json.dumps(request), file=probe.stdin, flush=True)
            return json.loads(probe.stdout.readline())

        yield ask
    assert probe.returncode == 0


def values(reply):
    assert reply["error"] is None
    return reply["values"]


def misgraded(ask, pairs, expected, name="math"):
    attempts = [{"completion": completion, "answer": answer} for completion, answer in pairs]
    graded = zip(pairs, values(ask(name, attempts)), strict=True)
    return [pair for pair, value in graded if value != expected]


def box(text):
    return f"So 7 + 11 gives $\\boxed{{{text}}}$, in 13 steps."


# Each spelling equals those of its own group, and no other.
GROUPS = [
    ["1234", "1,234", "1{,}234", r"1\,234", r"1,\!234", "1234.00", r"\$1,234.", "+1234", "01234"],
    ["0.50", ".5", "1/2", "2 / 4", r"\frac{1}{2}", r"\dfrac12", r"\tfrac 1{2}", r"\frac{-1}{-2}"],
    ["-0.5", "\u22121/2", r"-\frac12", r"\frac{-1}{2}", "1/-2", r"-\$0.50", "$-.5$", "-5e-1"],
    ["2.5", "2 1/2", r"2\frac{1}{2}", r"2\,\dfrac12", "5/2", r"\frac{0.5}{0.2}"],
    ["-2.5", r"-2\frac{1}{2}"],
    ["5", "x = 5", r"5\%", r"5 \text{ cm}^2", r"5^\circ", "5 apples a day.", r"\textbf{5}", "5km"],
    ["50", "50%", r"a_{1} = 50\,\mathrm{m/s}", "**50**", r"\text {50}"],
    ["1500", "1.5e3", r"1.5 \times 10^{3}", r"1.5\text{ thousand}", "15 hundred"],
    ["0", "-0", "0.000000", "0/7"],
    ["2/3", "0.666667", "4/6"],
    [r"\sqrt{2}", r"\sqrt 2", r"$\sqrt{2}$.", r"x=\sqrt{2}"],
    ["(1,2)", r"\left( 1,\ 2 \right)"],
    [r"\frac{\pi}{2}", r"\dfrac{\pi}2"],
    [r"\{1, 2\}", r"\left\{1,2\right\}"],
    ["B", r"\text{(B)}", "(B)"],
    ["1-x^{2}", "1 \u2212 x^2"],
    *([text] for text in ["0.66667", "0.666666", "1/10000000", "12", "1,2", "3456", "3, 456"]),
    *([text] for text in ["3.5", r"2\frac{3}{2}", "3", "2", "5x", "5 xy", r"5\pi", "5 or 6", "5!"]),
    *([text] for text in [r"5\mathrm{i}", r"5 \text{ or more}", "5^2", "1/0", "2/0", "0,005"]),
    *([text] for text in ["x^{12}", "x^12", r"a \rightarrow b", "a arrow b", "[1,2]"]),
]


def test_spellings_are_equal_within_their_group_only(ask):
    spellings = [(text, group) for group in GROUPS for text in group]
    same = [(box(a), b) for a, group in spellings for b in group if "=" not in a or "=" not in b]
    others = [(box(a), group[0]) for a, own in spellings for group in GROUPS if group is not own]
    assert misgraded(ask, same, 1) == []
    assert misgraded(ask, others, 0) == []


FOUND = [
    (r"\boxed{1} then \fbox{\frac{3}{4}} #### 2", "0.75"),
    (r"\boxed {\boxed{4}} 5", "4"),
    (r"\boxed{4} and \boxed{\frac{1}{", "4"),
    (r"It is 4. Put it in \boxed{}.", "4"),
    ("#### 1\n#### 72\nChecked 3 times.", "2 * 36 = <<2*36=72>>72\n#### 72"),
    ("#### Step 2\nThat makes 9.", r"Hence $\boxed{9}$ of 10."),
    ("#### (1, 2)\nDone.", "(1,2)"),
    ("She pays $1,234.50.", "1234.5"),
    ("It is 10-3", "3"),
    ("It is 10 -3", "3"),
    ("It is (x)-3", "3"),
    ("A list:\n- 3", "3"),
    ("10 - 13 = -3.", "-3"),
    ("A loss: \u2212$3", "-3"),
    ("Step 1\n-3", "-3"),
    ("Take 3, 456", "456"),
    ("Take 1,2", "2"),
    ("Take 1,2345", "2345"),
    ("The end.5", "5"),
    ("About .5 of it", "1/2"),
    ("He ate 2 1/2 pies", "2.5"),
    (r"So $\frac{3}{4}$ remain", "0.75"),
    ("It covers 25 cm^2.", "25"),
    ("It costs $1.2 million", "1200000"),
    ("\0 \u00e9 8", "8"),
]
NOT_FOUND = [
    ("", "0"),
    ("None.", "0"),
    (r"\boxed{x} 5", "5"),
    ("5 ####", "5"),
    ("5, or rather 6", "5"),
    (r"\boxed{y = 5}", "x = 5"),
    ("It is 2", r"\sqrt{2}"),
    (r"\boxed{0.6666667}", "0.666667"),
]


def test_finding_the_answer(ask):
    assert misgraded(ask, FOUND, 1) == []
    assert misgraded(ask, NOT_FOUND, 0) == []


def test_arithmetic_is_exact(ask):
    chance = random.Random(0)
    right, wrong = [], []
    for digits in [*range(1, 60), 2000]:
        a, b, factor = (chance.randrange(10 ** (digits - 1), 10**digits) for _ in range(3))
        places = chance.randrange(6, 30)
        nearest = round(Fraction(a, b) * 10**places)
        decimal, far = (Decimal(f"{n}e-{places}") for n in (nearest, nearest + 2))
        right += [(box(rf"\frac{{{a * factor}}}{{{b * factor:,}}}"), f"{a}/{b}")]
        right += [(f"It is {decimal:f}.", f"{a}/{b}"), (f"{a * b}/{b}", f"{a:,}.0")]
        wrong += [(f"{a * factor + 1}/{b * factor}", f"{a}/{b}"), (f"{far:f}", f"{a}/{b}")]
    assert misgraded(ask, right, 1) == []
    assert misgraded(ask, wrong, 0) == []


def test_long_repetitions_take_linear_time(ask):
    pieces = [r"\boxed{", r"\frac{", "{", r"\text{", "$", "9", ",000", "1 ", "1/", "#", "-", "\\"]
    texts = ["1" + piece * (30_000 // len(piece)) + "x" for piece in pieces]
    started = time.monotonic()
    assert misgraded(ask, [(text, "-7") for text in texts], 0) == []
    assert misgraded(ask, [(text, text) for text in texts], 1) == []
    assert time.monotonic() - started < 10


def test_gsm8k_solutions_match_their_own_answers_only(ask, corpora):
    path = corpora / "gsm8k" / "test.jsonl"
    if not path.exists():
        pytest.skip("PARE_TEST_DATA has no gsm8k/test.jsonl")
    solutions = [json.loads(line)["answer"] for line in path.read_text().splitlines()]
    numbers = [int(text.split("####")[-1].replace(",", "")) for text in solutions]
    pairs = list(zip(solutions, numbers, strict=True))
    assert misgraded(ask, [(text, text) for text in solutions], 1) == []
    assert misgraded(ask, [(f"It is {number}.", text) for text, number in pairs], 1) == []
    assert misgraded(ask, [(text, str(number + 1)) for text, number in pairs], 0) == []


def test_exact(ask):
    assert misgraded(ask, [(" a b\n", "a b"), ("a", "\u00a0a\t"), (" ", "")], 1, "exact") == []
    assert misgraded(ask, [("a  b", "a b"), ("A", "a"), ("a\0b", "a")], 0, "exact") == []


def test_answers_that_nothing_could_match_are_refused(ask):
    for name in "math", "exact":
        assert f"no answer, which --reward {name} needs" in ask(name, ["5"])["error"]
    for answer in " ", "Work.\n#### ", r"\boxed{ }":
        assert "holds no value" in ask("math", [{"completion": "", "answer": answer}])["error"]


def test_names_are_checked(ask, tmp_path):
    plain = tmp_path / "my reward.py"
    plain.touch()
    refusals = {
        "maths": "did you mean math?",
        "Exact": "did you mean exact?",
        "A=1 no-such-program x": "'no-such-program' is not math, exact, or a program",
        f"{tmp_path}/absent": "there is no program",
        f"'{plain}' --flag": "chmod +x",
        "cat 'open": "cannot read the command",
        " ": "names no program",
    }
    for name, cause in refusals.items():
        assert cause in ask(name)["error"]
    for name in "A=1 cat", "(cd / && cat)", '"$GRADER" x', "/bin/c\\at|cat", "2>/dev/null cat":
        assert ask(name)["error"] is None, name
    assert "--reward-timeout" in ask("cat", seconds=0)["error"]


def test_the_hash_follows_the_files_that_are_read(ask, tmp_path):
    script, rules, log = paths = [tmp_path / name for name in ("a b.sh", "rules", "log")]
    command = f"sh '{script}' --rules={rules} 2>>{log}"
    hashes = [ask(command)["hash"]]
    for text in "1", "2":
        for path in paths:
            path.write_text(text)
            hashes.append(ask(command)["hash"])
    changes = [hashes[i] != hashes[i + 1] for i in range(6)]
    assert changes == [True, True, False] * 2
    assert ask("math")["hash"] != ask("exact")["hash"]


def test_a_command_reads_each_attempt_whole(ask, tmp_path):
    prompt = [{"role": "user", "content": "$(exit 1) `exit 1`"}]
    attempts = [
        {"prompt": prompt, "completion": "\0\n\u2028\U0001f600'", "answer": "4", "finished": True},
        {"prompt": "Once", "completion": "", "answer": None, "finished": False},
    ]
    attempts = [attempt | {"row": {"tests": [0.1, None]}} for attempt in attempts]
    assert values(ask(f"cat >{tmp_path}/seen; echo 1; echo 2", attempts)) == [1, 2]
    assert list(map(json.loads, (tmp_path / "seen").read_text().splitlines())) == attempts


def test_the_forms_of_a_reward(ask):
    lines = r"""-2\n1e-3\r\n\n true \nFalse\n.5\n{"why": "%70000s", "reward": 3}\n7"""
    assert values(ask(f"printf -- '{lines}'", [""] * 7)) == [-2, 0.001, 1, 0, 0.5, 3, 7]


def test_the_example_of_the_manual(ask):
    example = re.search(r"```python\n(.*?)```", MANUAL.read_text(), re.DOTALL)[1]
    attempts = [{"completion": text * 5000, "answer": "4", "finished": True} for text in "45"]
    assert values(ask(f"{PYTHON} -c {shlex.quote(example)}", attempts)) == [0.5, -0.5]


@pytest.mark.parametrize(
    "command",
    [
        "tee /dev/stderr | sed -u 's/.*\"row\": //; s/}//'",
        'tac | tac | sed \'s/.*"row": \\([0-9]*\\)/"reward": \\1/; s/^/{/\'',
        "exec <&-; seq 0 99",
    ],
    ids=["streams", "reads all first", "reads nothing"],
)
def test_more_input_than_a_pipe_holds(ask, command):
    attempts = [{"completion": "x" * 4000, "row": i} for i in range(100)]
    assert values(ask(command, attempts)) == list(range(100))


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("echo 1; echo 1; exit 3", "exited with status 3"),
        ("kill -TERM $$", "died of signal 15"),
        ("echo 1", "printed 1 line for 2 completions"),
        ("yes 1", "too many lines"),
        ("echo nan; sleep 60", "printed 'nan'"),
        ("echo 1e999", "printed '1e999'"),
        ("echo 1 2", "printed '1 2'"),
        (r"printf '\377\n'", "printed '?'"),
        ("""echo '{"reward": "1"}'""", 'an object with a number "reward"'),
        ("cat /dev/zero", "more than 1 MiB"),
    ],
)
def test_a_broken_command_is_explained(ask, command, cause):
    error = ask(rf"printf 'first\nlast words\n\n' >&2; {command}", ["a", "b"])["error"]
    assert cause in error
    assert error.endswith("it last said: last words")


def test_only_the_attempt_that_hangs_loses_its_reward(ask):
    reply = ask(HANGS, ["a", "b", "hang", "c", "d", "e", "f"], BRIEF)
    assert values(reply) == [1, 1, 0, 1, 1, 1, 1]
    assert reply["timeouts"] == 1
    assert reply["warnings"] == [
        f"1 of 7 completions got 0 for passing the --reward-timeout of {BRIEF} s"
    ]


def test_half_a_line_does_not_count(ask):
    reply = ask("printf 1; [ $(wc -l) = 1 ] || sleep 60; echo 5", ["a", "b"], BRIEF)
    assert (values(reply), reply["timeouts"]) == ([15, 15], 0)
    assert "flush each line" in reply["warnings"][0]


def test_a_command_that_never_answers_is_given_up(ask, tmp_path):
    command = f"cat >>{tmp_path}/seen; while :; do echo busy >&2; sleep 0.01; done"
    error = ask(command, list("abcdefg"), 0.1)["error"]
    assert "--reward-timeout" in error
    assert len((tmp_path / "seen").read_text().splitlines()) <= 7 + 3


def has_ended(process_id):
    for _ in range(500):
        try:
            if ") Z " in Path(f"/proc/{process_id}/stat").read_text():
                return True
        except (FileNotFoundError, ProcessLookupError):
            return True
        time.sleep(0.01)
    return False


@pytest.mark.parametrize("ending", ["exit", "timeout", "cancel"])
def test_no_process_is_left_behind(ask, tmp_path, ending):
    rest = {"exit": "", "timeout": "wait", "cancel": f"touch {tmp_path}/stop; wait"}[ending]
    command = f"trap '' TERM INT; sleep 60 & echo $! >{tmp_path}/id; echo 4; {rest}"
    started = time.monotonic()
    reply = ask(command, ["a"], BRIEF if ending == "timeout" else 30, cancel_if=f"{tmp_path}/stop")
    assert time.monotonic() - started < 10
    assert reply["cancelled"] if ending == "cancel" else values(reply) == [4]
    assert has_ended(int((tmp_path / "id").read_text()))
