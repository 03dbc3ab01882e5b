"""Every code point. PCRE2, utf8proc and three parts of `tokenizers` each have their own Unicode."""

import random
import unicodedata

import pytest
from text.styles import component, style
from tokenizers import Regex
from tokenizers import normalizers as norm
from tokenizers import pre_tokenizers as pre

EVERY = [chr(point) for point in range(0x110000) if not 0xD800 <= point < 0xE000]


@pytest.fixture(params=[37, pytest.param(1, marks=pytest.mark.slow)], ids=["sample", "all"])
def sweep(request):
    """Gives texts that put each character in a context."""

    def texts(context):
        characters = EVERY[:: request.param]
        return [
            "".join(context.replace("@", character) for character in characters[start : start + 32])
            for start in range(0, len(characters), 32)
        ]

    return texts


def bytes_only(*splits, normalizer=None):
    spelling = pre.ByteLevel(add_prefix_space=True, use_regex=False)
    file = style("smollm2")
    file["model"]["merges"] = []
    file["normalizer"] = normalizer and component(normalizer)
    return file | {"pre_tokenizer": component(pre.Sequence([*splits, spelling]))}


@pytest.mark.parametrize(
    "members",
    [
        *(r"\p{L}", r"\p{N}", r"\p{M}", r"\p{P}", r"\p{S}", r"\s", r"[\S]", r"\d"),
        *(r"[\p{Lu}\p{Lt}\p{Cf}]", r"[\p{Ll}\p{Cc}]", r"[\p{Lm}\p{Lo}]", r"(?i:[stremvld])"),
    ],
)
def test_classes(members, sweep, pair):
    assert pair(bytes_only(pre.Split(Regex(members), "removed"))).differing(sweep("@")) == []


def test_digits(sweep, pair):
    assert pair(bytes_only(pre.Digits(True))).differing(sweep("@")) == []


@pytest.mark.parametrize(
    ("normalizer", "context"),
    [
        (norm.Lowercase(), "@"),
        (norm.NFD(), "@"),
        (norm.NFKD(), "\u0345@\u0334"),  # the highest and the lowest combining class
        (norm.NFC(), "@\u0307하@"),
        (norm.NFKC(), "e@"),
    ],
    ids=ascii,
)
def test_normalizers(normalizer, context, sweep, pair):
    assert pair(bytes_only(normalizer=normalizer)).differing(sweep(context)) == []


@pytest.mark.parametrize("normalizer", [norm.NFC(), norm.NFKC()], ids=str)
def test_every_composition_with_marks_between(normalizer, pair):
    decomposed = [parts for c in EVERY if (parts := unicodedata.normalize("NFD", c)) != c]
    marks = [c for c in EVERY if unicodedata.combining(c)]
    generator = random.Random(0)
    disturbed = [parts[0] + generator.choice(marks) + parts[1:] for parts in decomposed]
    assert pair(bytes_only(normalizer=normalizer)).differing(decomposed + disturbed) == []


@pytest.mark.parametrize("flag", ["single_word", "rstrip"])
def test_what_may_follow_an_added_token(flag, sweep, pair):
    file = bytes_only()
    file["added_tokens"].append(file["added_tokens"][0] | {"content": "%", flag: True})
    assert pair(file).differing(sweep(" %@")) == []
