"""Each part of a tokenizer in each of its settings, against `tokenizers`."""

import itertools
import random

import pytest
from text.styles import FRAGMENTS, awkward_texts, component, style
from tokenizers import Regex, decoders
from tokenizers import normalizers as norm
from tokenizers import pre_tokenizers as pre
from tokenizers import processors as post

BEHAVIORS = ["removed", "isolated", "merged_with_previous", "merged_with_next", "contiguous"]


def showing_pieces(*splits):
    """Starts every piece with a space, so that the ids show every cut."""
    marked = pre.Sequence([*splits, pre.ByteLevel(add_prefix_space=True, use_regex=False)])
    return style("smollm2") | {"pre_tokenizer": component(marked)}


@pytest.mark.parametrize("invert", [False, True])
@pytest.mark.parametrize("behavior", BEHAVIORS)
@pytest.mark.parametrize(
    "pattern", ["-", "-.", "", ("-+",), ("-*",), ("(?=a)",), ("^|é",)], ids=str
)
def test_split_behaviors(pattern, behavior, invert, pair):
    pattern = Regex(*pattern) if isinstance(pattern, tuple) else pattern
    texts = ["".join(t) for size in range(6) for t in itertools.product("a-.é", repeat=size)]
    assert pair(showing_pieces(pre.Split(pattern, behavior, invert))).differing(texts) == []


@pytest.mark.parametrize(
    "expression",
    [
        r" ?[^(\s|[.,!?…。，、।۔،])]+",  # noqa: RUF001
        r"[一-龥ࠀ-一가-퟿]+",
        r"[!\"#$%&'()*+,\-./:;<=>?@\[\\\]^_`{|}~][A-Za-z]+| ?[\p{P}\p{S}]+[\r\n]*",
        r"[^\S\r\n]+|\d{2}|\D\P{L}",
        r"\s+$|^a|\A.|.\z",
        r".\Z",
        r"(?i:[sdmt]|ll)\p{Lu}|\u00e9\x61|\x{301}|\v",
        r"(?<![a.])[]a-]++|(?>1+)2|a{1,2}?|(x|_)+",
    ],
)
def test_regular_expressions(expression, pair):
    split = pre.Split(Regex(expression), "isolated")
    assert pair(showing_pieces(split)).differing(awkward_texts(1000)) == []


def test_whitespace_split(pair):
    assert pair(showing_pieces(pre.WhitespaceSplit())).differing(awkward_texts(500)) == []


@pytest.mark.parametrize(
    "normalizer",
    [
        norm.NFC(),
        norm.NFD(),
        norm.NFKC(),
        norm.NFKD(),
        norm.Lowercase(),
        norm.Strip(True, False),
        norm.Strip(False, True),
        norm.Replace("a", ""),
        norm.Replace(Regex(r"\s{2,}"), "x"),
        norm.Sequence([norm.Strip(), norm.Sequence([norm.NFKC(), norm.Prepend("a")])]),
    ],
    ids=str,
)
@pytest.mark.parametrize("digits_first", [False, True])
def test_normalizers_and_which_piece_is_first(normalizer, digits_first, pair):
    splits = [pre.Digits(True)] * digits_first + [pre.Metaspace(prepend_scheme="first")]
    parts = {"normalizer": component(normalizer), "pre_tokenizer": component(pre.Sequence(splits))}
    assert pair(style("llama2") | parts).differing(awkward_texts(2000, longest=6)) == []


def test_metaspace_as_older_files_spell_it(pair):
    metaspace = {"type": "Metaspace", "replacement": "▁", "add_prefix_space": True}
    both = pair(style("metaspace_always_split") | {"pre_tokenizer": metaspace})
    assert both.differing(awkward_texts(300)) == []


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("name", ["llama3", "qwen2", "llama2", "metaspace_first_whole"])
def test_added_tokens(name, seed, pair):
    generator = random.Random(seed)
    contents = ["<x>", "<x>y", "x><", "the", "a", "é!", "e\u0301?", "two words", "日本"]
    file = style(name)
    for content in contents:
        flags = ["single_word", "lstrip", "rstrip", "normalized", "special"]
        token = {flag: generator.random() < 0.5 for flag in flags}
        token["special"] &= not token["normalized"]
        file["added_tokens"].append({"id": 0, "content": content} | token)
    both = pair(file)
    texts = awkward_texts(600, seed, FRAGMENTS + [*contents, " ", "\n"] * 8, longest=10)
    assert both.differing(texts) == []
    both.check_decoding(both.encode(texts))
    assert both.ask([{}])[0]["size"] == both.reference.get_vocab_size()


def test_added_tokens_made_of_spaces(pair):
    file = style("smollm2")
    plain = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized", "special"], False)
    for content, takes_space in ("  ", False), ("   ", False), ("\n", True), ("<x>", True):
        file["added_tokens"].append(plain | {"id": 0, "content": content, "rstrip": takes_space})
    assert pair(file).differing(awkward_texts(1000, 0, [" ", "\n", "<x>", "a"], longest=9)) == []


def test_a_special_token_is_skipped_however_it_normalizes(pair):
    file = style("llama2")
    file["added_tokens"][1]["normalized"] = True
    both = pair(file)
    (ids,) = both.encode(["the fox"], special=True)
    assert both.ask([{"decode": ids, "special": False}]) == ["the fox"]


def test_a_template_with_tokens_on_both_sides(pair):
    pieces = [{"id": "both", "ids": [1, 2], "tokens": ["<s>", "</s>"]}, ("</s>", 2)]
    template = post.TemplateProcessing("both </s> $A both", special_tokens=pieces)
    both = pair(style("llama2") | {"post_processor": component(template)})
    assert both.differing(["", "the fox"], special=True) == []


def test_decoders_in_another_order(pair):
    parts = [decoders.Strip("▁", 2, 0), decoders.Replace(Regex("a+"), "b"), decoders.Fuse()]
    parts += [decoders.Metaspace(), decoders.Strip(".", 0, 1)]
    both = pair(style("llama2") | {"decoder": component(decoders.Sequence(parts))})
    both.check_decoding(both.encode([f"x{text}" for text in awkward_texts(500)]))
