"""`pare generate --chat` against transformers."""

import pytest
from transformers import PreTrainedTokenizerFast

from reference import checkpoint, models

PROMPTS = ["kalo mi", "naïve 🙂"]
TURNS = (
    "{% for message in messages %}{{ message.role }}: {{ message.content + eos_token }}{% endfor %}"
    "{% if add_generation_prompt %}assistant:{% endif %}"
)


def chatting(tiny, tmp_path, template):
    folder = checkpoint.copy(tiny, tmp_path)
    (folder / "chat_template.jinja").write_text(template)
    return folder


def answer(folder, prompt, system, count):
    messages = [{"role": "system", "content": system}] * (system is not None)
    messages.append({"role": "user", "content": prompt})
    tokenizer = PreTrainedTokenizerFast.from_pretrained(folder)
    ids = tokenizer.apply_chat_template(messages, add_generation_prompt=True)["input_ids"]
    return models.greedy(models.load(folder), ids, count)


@pytest.mark.parametrize(("start", "system"), [("{{ bos_token }}", None), ("", "be brief")])
def test_the_template_alone_decides_the_tokens(start, system, pare, tiny, tmp_path):
    folder = chatting(tiny, tmp_path, start + TURNS)
    completions = pare.generate(folder, PROMPTS, chat=True, system=system, ignore_eos=True)
    assert [c["prompt"] for c in completions] == PROMPTS
    assert [c["ids"] for c in completions] == [answer(folder, p, system, 24) for p in PROMPTS]


def test_refusals(pare, tiny, tmp_path):
    pare.run("generate", tiny, prompt="a", chat=True).failed("no chat template")
    pare.run("generate", tiny, prompt="a", system="b").misused("--chat")
    folder = chatting(tiny, tmp_path, "\n{{ raise_exception('no system turn') }}")
    pare.run("generate", folder, prompt="a", chat=True).failed("line 2", "no system turn")
    pare.run("generate", folder, prompt="\udcff", chat=True).failed("prompt 1", "UTF-8")


@pytest.mark.heavy
def test_the_real_model_answers_and_stops(pare, smollm):
    options = {"chat": True, "prompt": "What is the capital of France?", "precision": "fp32"}
    [completion] = pare.json("generate", smollm, **options)["completions"]
    assert completion["finish_reason"] == "stop"
    assert completion["ids"] == answer(smollm, options["prompt"], None, len(completion["ids"]))
    assert pare.run("generate", smollm, **options).succeeded().stdout == completion["text"] + "\n"
