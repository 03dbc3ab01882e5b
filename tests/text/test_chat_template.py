"""Whole chats and model folders, against apply_chat_template."""

import json
import time

import pytest
from text.templates import ANSWER, NOW, TOOLS, USER
from transformers import PreTrainedTokenizerFast

from reference import corpus
from text import templates

SHOW = "{{ messages }} {{ tools }} {{ documents }} {{ add_generation_prompt }}"
TOOL_USE = "additional_chat_templates/tool_use.jinja"


@pytest.fixture
def write(tmp_path):
    """Writes a tokenizer's folder. Keywords go into tokenizer_config.json."""

    def folder(files=(), **settings):
        corpus.tokenizer().save(str(tmp_path / "tokenizer.json"))
        settings = {"bos_token": "<s>", "eos_token": "</s>"} | settings
        for name, text in ({"tokenizer_config.json": json.dumps(settings)} | dict(files)).items():
            (tmp_path / name).parent.mkdir(exist_ok=True)
            (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return tmp_path

    return folder


def render(build, folder, *chats):
    return templates.ours(build, [chat | {"folder": str(folder)} for chat in chats])


def compare(build, folder, chats):
    """Both give the same text, or both fail. Returns the texts."""
    tokenizer = PreTrainedTokenizerFast.from_pretrained(folder)
    expected = [templates.apply(tokenizer, chat) for chat in chats]
    for chat, answer, text in zip(chats, render(build, folder, *chats), expected, strict=True):
        assert answer.get("text") == text, (answer, chat)
    return [text for text in expected if text is not None]


def test_real_templates(build, corpora, write):
    paths = sorted((corpora / "templates").glob("*.jinja"))
    assert paths
    chats = list(templates.chats())
    for path in paths:
        texts = compare(build, write({"chat_template.jinja": path.read_bytes()}), chats)
        assert len(texts) > len(chats) / 2, path


def test_the_real_model(build, smollm):
    chats = list(templates.chats())
    assert len(compare(build, smollm, chats)) > len(chats) / 2


def test_what_a_template_sees(build, write):
    chats = [*templates.chats(), {"messages": [USER], "variables": {"documents": [{"text": "a"}]}}]
    assert len(compare(build, write(chat_template=SHOW), chats)) == len(chats)


def named(*names):
    return [{"name": name, "template": f"listed {name}"} for name in names]


@pytest.mark.parametrize(
    ("files", "inline", "texts"),
    [
        ([], "inline", ["inline"] * 3),
        (["chat_template.jinja"], "inline", ["chat_template.jinja"] * 3),
        (["chat_template.jinja"], named("tool_use"), ["chat_template.jinja"] * 3),
        (["chat_template.jinja", TOOL_USE], None, ["chat_template.jinja", TOOL_USE, TOOL_USE]),
        ([TOOL_USE], "inline", [TOOL_USE] * 2),
        (["additional_chat_templates/rag.jinja"], "inline", []),
        (["additional_chat_templates/notes.txt"], "inline", ["inline"] * 3),
        (
            ["chat_template.jinja", "additional_chat_templates/default.jinja"],
            None,
            ["additional_chat_templates/default.jinja"] * 3,
        ),
        ([], named("rag", "default"), ["listed default"] * 3),
        ([], named("default", "tool_use"), ["listed default", *["listed tool_use"] * 2]),
        ([], {"default": "a", "tool_use": "b"}, ["a", "b", "b"]),
        ([], named("rag"), []),
        ([], None, []),
    ],
    ids=str,
)
def test_which_template_counts(files, inline, texts, build, write):
    folder = write({name: name for name in files}, chat_template=inline)
    chats = [{"messages": [USER], "tools": tools} for tools in (None, [], TOOLS)]
    assert compare(build, folder, chats) == texts


@pytest.mark.parametrize("numbered", [False, True])
def test_special_tokens(numbered, build, write):
    names = [
        "bos_token",
        "eos_token",
        "pad_token",
        "unk_token",
        "image_token",
        "boi",
        "add_bos_token",
    ]
    folder = write(
        {"special_tokens_map.json": json.dumps({"eos_token": {"content": "<end>"}})},
        chat_template="|".join("{{ " + name + " }}" for name in names),
        pad_token={"__type": "AddedToken", "content": "<pad>"},
        unk_token=None,
        image_token="<image>",
        extra_special_tokens={"boi": "<boi>"},
        add_bos_token=True,
        **({"added_tokens_decoder": {}} if numbered else {}),
    )
    chats = [{"messages": [USER]}, {"messages": [USER], "variables": {"bos_token": "mine"}}]
    rest = f"|{'</s>' if numbered else '<end>'}|<pad>||<image>|<boi>|"
    assert compare(build, folder, chats) == ["<s>" + rest, "mine" + rest]


def test_generation_blocks_mark_what_transformers_marks(build, write):
    source = (
        "{% for m in messages %}é{{ m.role }}:{% if m.role == 'assistant' %}"
        "{% generation %}{{ m.content }}東{% endgeneration %}"
        "{% else %}{{ m.content }}{% endif %}{% endfor %}"
    )
    messages = [USER, ANSWER, USER, ANSWER]
    [text], [spans] = templates.chat_template_utils.render_jinja_template(
        [messages], chat_template=source, return_assistant_tokens_mask=True
    )
    assert len(spans) == 2
    in_bytes = [[len(text[:at].encode()) for at in span] for span in spans]
    answers = render(build, write(chat_template=source), *[{"messages": messages}] * 2)
    assert answers == [{"text": text, "generated": in_bytes}] * 2


def test_a_captured_generation_block_marks_nothing(build):
    block = "{% generation %}a{% endgeneration %}"
    source = block + "{% macro m() %}" + block + "{% endmacro %}{{ 'b' + m() }}"
    assert templates.ours(build, [{"source": source}]) == [{"text": "aba", "generated": []}]


def test_the_date(build):
    def date(now, epoch, layout="%F %H"):
        request = {"source": "{{ strftime_now('" + layout + "') }}", "now": now}
        [answer] = templates.ours(build, [request], {"SOURCE_DATE_EPOCH": epoch, "TZ": "EAST-9"})
        return answer.get("text") or answer["error"]

    assert date(NOW, "0") == "2024-03-05 05"
    assert date(0, "0") == "1970-01-01 00"
    assert "SOURCE_DATE_EPOCH" in date(0, "today")
    moments = [time.time()]
    shown = date(0, "")
    moments.append(time.time())
    assert shown in [time.strftime("%F %H", time.gmtime(at + 9 * 3600)) for at in moments]


@pytest.mark.parametrize(
    ("files", "inline", "mention"),
    [
        ({"chat_template.jinja": "\n{% include 'x' %}"}, None, "chat_template.jinja, line 2"),
        ({"chat_template.jinja": b"a\n\n\xff"}, None, "line 3: not valid UTF-8"),
        ({"chat_template.jinja": "{{ x }}".encode("utf-16-le")}, None, "UTF-16"),
        ({"chat_template.jinja": ""}, None, "is empty"),
        ({"chat_template.jinja": "version https://git-lfs.github.com/spec/v1\n"}, None, "LFS"),
        (
            {},
            "\n\n{{ raise_exception('no ' ~ 1) }}",
            "line 3: the template refuses this chat: no 1",
        ),
        ({}, "{% if %}", "tokenizer_config.json: chat_template, line 1"),
        ({}, 7, "must be a string"),
        ({}, None, "has no chat template"),
        ({}, named("rag"), "has no default chat template"),
    ],
    ids=str,
)
def test_a_bad_template(files, inline, mention, build, write):
    [answer] = render(build, write(files, chat_template=inline), {"messages": [USER]})
    assert mention in answer["error"]


def test_a_bad_chat(build, write):
    chats = [{"messages": messages} for messages in ([], "hello", ["hello"])]
    chats += [{"messages": [USER], "tools": tools} for tools in (["weather"], {"name": "weather"})]
    for answer in render(build, write(chat_template=SHOW), *chats):
        assert "objects" in answer["error"]
