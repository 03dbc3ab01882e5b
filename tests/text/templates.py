"""Renders templates with pare and with transformers, and the chats to try them on."""

import copy
import datetime
import json
import os
import subprocess
from unittest import mock

from transformers.utils import chat_template_utils

NOW = 1_709_616_845  # 5 March 2024, so that days and hours have one digit


class FixedClock(datetime.datetime):
    @classmethod
    def now(cls):
        return datetime.datetime.fromtimestamp(NOW, datetime.UTC).replace(tzinfo=None)


def fixed_clock():
    return mock.patch.object(chat_template_utils, "datetime", FixedClock)


def ours(build, requests, environment=None):
    """The answers of probe_chat_template."""
    lines = "".join(json.dumps({"now": NOW} | request) + "\n" for request in requests)
    process = subprocess.run(
        [build / "probe_chat_template"],
        input=lines,
        capture_output=True,
        text=True,
        env=os.environ | (environment or {}),
        check=False,
    )
    assert process.returncode == 0, process.stderr
    return [json.loads(line) for line in process.stdout.splitlines()]


def attempt(render, *arguments, **keywords):
    """The text, or None for a failure of any kind."""
    try:
        with fixed_clock():
            return render(*arguments, **keywords)
    except Exception:
        return None


def jinja(source, variables):
    compiled = chat_template_utils._cached_compile_jinja_template
    own = copy.deepcopy(variables)  # `indent` appends to a list before it fails
    return attempt(lambda: compiled(source).render(own))


def turn(role, content, **more):
    return {"role": role, "content": content, **more}


def call(name, arguments, number=1):
    function = {"name": name, "arguments": arguments}
    return {"id": f"call0000{number}", "type": "function", "function": function}


def parts(*texts):
    return [{"type": "text", "text": text} for text in texts]


WEATHER = {
    "name": "weather",
    "description": 'The "weather" <now> & later, in °C',
    "parameters": {
        "type": "object",
        "properties": {
            "city": {"type": "string", "description": " It's a name\n"},
            "unit": {"type": "string", "description": "", "enum": ["C", "F"], "default": "C"},
            "days": {"type": "array", "description": "Which", "items": {"type": "integer"}},
            "margin": {"type": "number", "description": "km", "minimum": 1e-05, "nullable": True},
            "near": {
                "type": "object",
                "description": "A point",
                "properties": {"x": {"type": "number", "description": "East"}},
                "required": ["x"],
            },
        },
        "required": ["city"],
    },
}
CLOCK = {"name": "clock", "description": "Time", "parameters": {"type": "object", "properties": {}}}
TOOLS = [{"type": "function", "function": function} for function in (WEATHER, CLOCK)]
ARGUMENTS = {"city": 'Zürich\'s "old" town\n', "days": [1, 2], "margin": 0.5, "near": {"x": None}}

SYSTEM = turn("system", " Be brief.\n")
USER = turn("user", "\u00a0Wie spät ist es in 東京? 🙂 {{ x }} <b>\n")
ANSWER = turn("assistant", "\nIt's late. ")
AGAIN = turn("user", "Sure?")
RESULT = turn("tool", '{"degrees": 21.5}', name="weather", tool_call_id="call00001")
CALLS = [call("weather", ARGUMENTS)]


def conversations():
    yield [USER]
    yield [USER, ANSWER]
    yield [SYSTEM]
    yield [SYSTEM, USER, ANSWER, AGAIN, ANSWER]
    yield [turn("system", "/no_think /system_override"), USER, turn("assistant", "")]
    yield [USER, AGAIN, SYSTEM, ANSWER, ANSWER]
    thought = turn("assistant", "<think>\nHm.\n</think>\n\nYes.")
    yield [USER, thought, AGAIN, thought]
    for key in "reasoning_content", "thinking", "reasoning":
        yield [USER, ANSWER | {key: "\nFirst.\n"}, AGAIN, ANSWER | {key: "Second."}]
    for content in "", None, "Let me look.":
        yield [SYSTEM, USER, turn("assistant", content, tool_calls=CALLS), RESULT, ANSWER]
    yield [USER, {"role": "assistant", "tool_calls": CALLS, "reasoning_content": "Look."}]
    yield [USER, turn("assistant", "", tool_calls=[call("weather", json.dumps(ARGUMENTS))]), RESULT]
    both = turn("assistant", "", tool_calls=[*CALLS, call("clock", {}, 2)])
    second = turn("tool", {"hour": 7, "dark": True}, name="clock", tool_call_id="call00002")
    yield [USER, both, RESULT, second, ANSWER, AGAIN]
    yield [USER, turn("assistant", None), AGAIN]
    yield [turn("system", parts("Be brief.")), turn("user", parts("A ", "b")), ANSWER]
    yield [turn("user", [{"type": "image"}, *parts("What?")]), turn("assistant", parts("That."))]


def chats():
    """Keywords for apply_chat_template."""
    settings = [
        (None, False, {}),
        (None, True, {"enable_thinking": False}),
        (TOOLS, True, {}),
        (TOOLS, False, {"enable_thinking": True, "reasoning_effort": "high"}),
        ([], True, {"date_string": "1 May 2001"}),
    ]
    for messages in conversations():
        for tools, prompt, variables in settings:
            yield {
                "messages": messages,
                "tools": tools,
                "add_generation_prompt": prompt,
                "variables": variables,
            }


def apply(tokenizer, chat):
    return attempt(
        tokenizer.apply_chat_template,
        chat["messages"],
        tools=chat.get("tools"),
        add_generation_prompt=chat.get("add_generation_prompt", False),
        tokenize=False,
        **chat.get("variables", {}),
    )
