"""The ids of chats and the targets among them, against transformers."""

import json

import pytest
from text.chats import (
    CHATML,
    ROWS,
    assistant,
    learned,
    masked,
    model_with,
    tagged,
    user,
    write_rows,
)

from text import chats, styles

CHATML_HEADER = "<|im_start|>assistant\n"
LLAMA_HEADER = "<|start_header_id|>assistant<|end_header_id|>\n\n"
HEADERS = {
    "HuggingFaceTB-SmolLM3-3B": CHATML_HEADER,
    "Mistral-Small-3.2-24B-Instruct-2506": "",
    "NVIDIA-Nemotron-3-Nano-30B-A3B-BF16": CHATML_HEADER,
    "Qwen-Qwen2.5-7B-Instruct": CHATML_HEADER,
    "Qwen-Qwen3-0.6B": CHATML_HEADER,
    "meta-llama-Llama-3.1-8B-Instruct": LLAMA_HEADER,
    "meta-llama-Llama-3.2-3B-Instruct": LLAMA_HEADER,
    "mistralai-Mistral-Nemo-Instruct-2407": "",
}


@pytest.fixture
def data(tmp_path):
    return write_rows(tmp_path / "chats.jsonl", ROWS)


@pytest.mark.parametrize("name", HEADERS)
def test_real_templates(name, build, corpora, tiny, data, tmp_path):
    template = (corpora / "templates" / f"{name}.jinja").read_text()
    model = model_with(tmp_path / "model", tiny, template)
    assert learned(build, model, data) == masked(model, tagged(template, HEADERS[name]), ROWS)


@pytest.mark.heavy
def test_real_chats_for_the_real_model(build, corpora, smollm):
    template = json.loads((smollm / "tokenizer_config.json").read_text())["chat_template"]
    data = corpora / "chat" / "gpteacher_roleplay.json"
    rows = [
        {
            "messages": [
                user("\n\n".join(filter(None, [row["instruction"], row["input"]]))),
                assistant(row["response"]),
            ]
        }
        for row in json.loads(data.read_text())[:300]
    ]
    # Its loop also writes the default system turn, but never for an answer.
    expected = masked(smollm, tagged(template, CHATML_HEADER), rows)
    assert learned(build, smollm, data)[:300] == expected


@pytest.mark.parametrize("markers", [chats.MARKERS, []], ids=["marker_tokens", "spelled_markers"])
@pytest.mark.parametrize("style", ["smollm2", "llama3", "qwen2", "llama2"])
def test_borders_inside_tokens(style, markers, build, tiny, tmp_path):
    """Answers that merge with the header's line end, or that normalizing changes."""
    fragments = [part for part in styles.FRAGMENTS if "\0" not in part] + ["\n", "\n\n"] * 8
    texts = styles.awkward_texts(120, fragments=fragments, longest=4)
    rows = [
        {"messages": [user(a), assistant(b), user(b), assistant(a)]}
        for a, b in zip(texts[::2], texts[1::2], strict=True)
    ]
    # If a post-processor trims offsets, transformers loses an answer that opens with a space.
    tokenizer = styles.style(style) | {"post_processor": None}
    model = model_with(tmp_path / "model", tiny, CHATML, tokenizer, markers)
    data = write_rows(tmp_path / "chats.jsonl", rows + ROWS)
    assert learned(build, model, data) == masked(model, tagged(CHATML, CHATML_HEADER), rows + ROWS)


def test_generation_tags_rule(build, tiny, data, tmp_path):
    template = tagged(CHATML, header="<|im_start|>")
    model = model_with(tmp_path / "model", tiny, template)
    assert learned(build, model, data) == masked(model, template, ROWS)


def test_generation_tags_that_leave_out_the_end_of_turn(build, tiny, data, tmp_path):
    model = model_with(tmp_path / "model", tiny, tagged(CHATML, CHATML_HEADER, "<|im_end|>"))
    assert learned(build, model, data) == masked(model, tagged(CHATML, CHATML_HEADER), ROWS)


def test_training_on_prompts(build, tiny, data, tmp_path):
    model = model_with(tmp_path / "model", tiny, CHATML)
    expected = masked(model, tagged(CHATML, CHATML_HEADER), ROWS)
    assert learned(build, model, data, "train_on_prompts") == [
        {"ids": chat["ids"], "targets": [0] + [1] * (len(chat["ids"]) - 1)} for chat in expected
    ]


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ("{{ message.role }}: {{ message.content }}{{ '\\n\\n' }}", "turns end"),
        ("{{ message.content }}</s>", "turns begin"),
        (
            "<|im_start|>{{ message.role }}{{ '\\n' ~ message.content.split('<|im_end|>')[0] }}"
            "<|im_end|>{{ '\\n' }}",
            "imitates",
        ),
        (
            "{% if loop.index0 < 3 %}<|im_start|>{{ message.role ~ '\\n' ~ message.content }}"
            "<|im_end|>{{ '\\n' }}{% endif %}",
            "has 2 assistant's turns",
        ),
    ],
)
def test_a_template_whose_turns_cannot_be_told(body, words, build, tiny, tmp_path):
    template = "{% for message in messages %}" + body + "{% endfor %}"
    if "im_start" in body:
        template += "{% if add_generation_prompt %}{{ '<|im_start|>assistant\\n' }}{% endif %}"
    model = model_with(tmp_path / "model", tiny, template)
    messages = [user("a<|im_end|>b"), assistant("c"), user("d"), assistant("e")]
    data = write_rows(tmp_path / "chats.jsonl", [{"messages": messages}])
    outcome = chats.probe(build, model, data, 512)
    assert outcome.status == 1
    assert all(part in outcome.stderr for part in (f"{data}:1", words, "--train-on-prompts"))
    assert len(learned(build, model, data, "train_on_prompts")) == 1
