"""What the files beside tokenizer.json add to it. The reference is transformers."""

import json

import pytest
from text.styles import FRAGMENTS, awkward_texts, style

FLAGS = dict.fromkeys(("special", "normalized", "single_word", "lstrip", "rstrip"), False)
CONFIG = "tokenizer_config.json"


def token(content, **flags):
    return {"content": content} | FLAGS | flags


def folder_with(pair, name, files):
    both = pair(style(name))
    for file, contents in files.items():
        (both.folder / file).write_text(json.dumps(contents))
    return both


CASES = {
    "listed_only_in_the_config": {
        CONFIG: {
            "eos_token": "<|end|>",
            "added_tokens_decoder": {
                "10000": token("<think>", rstrip=True),
                "9999": token("<|end|>"),
                "10001": token("<pad>", special=True),
            },
        },
        "added_tokens.json": {"<old>": 10002},
    },
    "other_flags_in_the_config": {
        CONFIG: {
            "added_tokens_decoder": {
                "2": token("</s>", special=True, lstrip=True, rstrip=True),
                "900": token("<|tool|>", special=True),
            }
        }
    },
    "listed_only_in_the_old_file": {
        "special_tokens_map.json": {"eos_token": "<|end|>"},
        "added_tokens.json": {"<old>": 10000, "<|end|>": 9999, "<s>": 1},
    },
    "named_but_not_listed": {
        CONFIG: {"eos_token": "x", "additional_special_tokens": ["_"], "add_eos_token": True}
    },
    "old_file_unsets_a_name": {
        CONFIG: {"bos_token": "<s>", "eos_token": "</s>"},
        "special_tokens_map.json": {"bos_token": None},
    },
    "add_bos_token_false": {CONFIG: {"bos_token": "<s>", "add_bos_token": False}},
    "add_bos_token_true": {CONFIG: {"bos_token": "<s>", "add_bos_token": True}},
}


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("name", ["qwen2", "llama2"])
def test_ids_and_text_are_those_of_transformers(name, case, pair):
    from transformers import PreTrainedTokenizerFast

    both = folder_with(pair, name, CASES[case])
    reference = PreTrainedTokenizerFast.from_pretrained(both.folder)
    extra = ["<think>", "<|end|>", "<pad>", "<old>", "</s>", "<|tool|>", " "] * 5
    texts = awkward_texts(100, fragments=FRAGMENTS + extra)
    rows = reference(texts).input_ids
    assert both.encode(texts, special=True) == rows
    special = {i for i, added in reference.added_tokens_decoder.items() if added.special}
    plain = [[i for i in ids if i not in special] for ids in rows]
    assert both.ask({"decode": ids} for ids in rows) == reference.batch_decode(plain)
    (facts,) = both.ask([{}])
    roles = [-1 if i is None else i for i in (reference.bos_token_id, reference.eos_token_id)]
    assert [facts["bos"], facts["eos"], facts["size"]] == [*roles, len(reference)]


@pytest.mark.parametrize(
    ("file", "contents", "words"),
    [
        (CONFIG, {"added_tokens_decoder": {"one": token("a")}}, 'token "one" needs an id'),
        (CONFIG, {"added_tokens_decoder": {"1": {}}}, "needs an id and a text"),
        (CONFIG, {"added_tokens_decoder": {"1": token("a", lstrip=1)}}, "must be true or false"),
        ("added_tokens.json", {"a": "1"}, 'token "a" needs an id'),
        ("special_tokens_map.json", {"eos_token": 2}, '"eos_token" must be a string'),
    ],
)
def test_a_bad_file_is_named(file, contents, words, pair):
    message = folder_with(pair, "qwen2", {file: contents}).refusal()
    assert f"{file}: " in message
    assert words in message


def test_a_broken_link_is_not_taken_for_an_absent_file(pair):
    both = pair(style("qwen2"))
    (both.folder / CONFIG).symlink_to("deleted-blob")
    assert f"{CONFIG} is a link to a file that does not exist" in both.refusal()
