"""Tokenizers, stop ids and chat templates on their way into GGUF and out of it."""

import json

import pytest
from tokenizers import AddedToken, Tokenizer, normalizers, pre_tokenizers
from transformers import AutoTokenizer

from reference import checkpoint, corpus, gguf_files, llama_cpp, models
from reference.gguf_files import FILE
from text import styles

ROWS = 1200
# The style, llama.cpp's name for it, and a word of the warning that it earns.
STYLES = {
    "smollm2": ("smollm", None),
    "llama3": ("llama-bpe", None),
    "qwen2": ("qwen2", "NFC"),
    "tekken": ("tekken", None),
    "llama2": ("default", None),
    "metaspace_never_whole": ("default", None),
    "metaspace_first_whole": ("default", "puts a space"),
}
# Without loose combining marks, and without characters that are newer than llama.cpp's tables.
FRAGMENTS = [
    *("the", "The", "THE", "quick", "fox", "tokenizer", "a", "aa", "aaa", "ab", "x", "_", "a_b"),
    *(" ", " ", " ", "  ", "    ", "\n", "\n\n", "\r\n", "\t", "'s", "'S", "'ll", ".", "...", "/"),
    *("1", "12", "1234567", "3.14", "½", "é", "ß", "日本語", "🙂", "€", "<", ">"),
]
SPECIAL = ["<s>", "</s>", "<|tool|>"]
TEMPLATE = (
    "{% for m in messages %}{{ bos_token + m.role }}: {{ m.content + eos_token }}{% endfor %}"
    "{% if add_generation_prompt %}{{ bos_token }}assistant:{% endif %}"
)


@pytest.fixture(scope="module")
def roomy(tmp_path_factory):
    """A model with more rows of embedding than any of the tokenizers has tokens."""
    folder = tmp_path_factory.mktemp("models") / "roomy"
    return models.write(folder, vocab_size=ROWS, num_hidden_layers=1)


@pytest.fixture
def source(roomy, tmp_path):
    return checkpoint.copy(roomy, tmp_path, "source")


@pytest.fixture
def export(pare, source, tmp_path):
    return lambda: pare.run("export", source, output=tmp_path / "gguf", to="gguf")


def styled(source, name):
    file = styles.style(name)
    file["added_tokens"][-1]["normalized"] = name != "llama2"
    if name == "tekken":
        file["model"]["ignore_merges"] = True
    checkpoint.write_json(source / "tokenizer.json", file)
    return Tokenizer.from_file(str(source / "tokenizer.json"))


def sample(name):
    """It avoids what the style's warning is about."""
    fragments = FRAGMENTS + ([] if name == "metaspace_first_whole" else SPECIAL)
    return "x" + "".join(styles.awkward_texts(200, fragments=fragments))


def tokenize(pare, model, data):
    lines = pare.run("tokenize", model, data=data, special_tokens=True).succeeded().stdout
    return [json.loads(line) for line in lines.splitlines()]


@pytest.mark.parametrize("name", STYLES)
def test_tokenizers_are_read_back(name, pare, source, export, tmp_path):
    reference, text = styled(source, name), sample(name)
    warnings, (pre, warning) = export().warnings, STYLES[name]
    assert warning in warnings if warning else not warnings
    keys = gguf_files.read(tmp_path / "gguf").keys
    assert keys["tokenizer.ggml.pre"] == pre
    types = dict(zip(keys["tokenizer.ggml.tokens"], keys["tokenizer.ggml.token_type"], strict=True))
    assert (len(types), types[f"[PAD{ROWS - 1}]"]) == (ROWS, 5)
    assert [types[token] for token in ("a", "</s>", "<|tool|>")] == [1, 3, 4]
    assert (types["<unk>"], types.get("<0x41>")) == ((2, 6) if pre == "default" else (3, None))

    ids = reference.encode(text).ids
    data = corpus.write_jsonl(tmp_path / "text.jsonl", [text])
    assert tokenize(pare, tmp_path / "gguf" / FILE, data) == [ids]
    pare.run("export", tmp_path / "gguf", output=tmp_path / "dense", to="dense").succeeded()
    returned = Tokenizer.from_file(str(tmp_path / "dense" / "tokenizer.json"))
    assert returned.get_vocab() == reference.get_vocab()
    assert returned.encode(text).ids == ids
    assert returned.decode(ids) == reference.decode(ids)


@llama_cpp.needed
@pytest.mark.parametrize("name", STYLES)
def test_llama_cpp_gives_the_same_ids(name, source, export, tmp_path):
    reference, text = styled(source, name), sample(name)
    export().succeeded()
    assert llama_cpp.tokenize(tmp_path / "gguf" / FILE, text) == reference.encode(text).ids


@llama_cpp.needed
def test_gemmas_ways(pare, source, export, tmp_path):
    """A split that does nothing, added runs of spaces, and a special token without a row."""
    tokenizer, text = styled(source, "llama2"), "the  fox\n    the  "
    tokenizer.normalizer = normalizers.Replace(" ", "▁")
    tokenizer.pre_tokenizer = pre_tokenizers.Split(" ", "merged_with_previous")
    tokenizer.add_tokens([AddedToken("▁▁", normalized=False)])
    tokenizer.add_special_tokens([f"<{i}>" for i in range(ROWS + 1 - tokenizer.get_vocab_size())])
    tokenizer.save(str(source / "tokenizer.json"))
    assert "no rows" in export().succeeded().warnings
    (data := tmp_path / "text").write_text(text)
    ids = llama_cpp.tokenize(tmp_path / "gguf" / FILE, text)
    assert [ids] == [tokenizer.encode(text).ids] == tokenize(pare, tmp_path / "gguf", data)
    assert tokenizer.token_to_id("▁▁") in ids


@pytest.mark.parametrize(
    ("name", "reason"),
    [
        ("gpt2", "pre_tokenizer"),  # with a space in front
        ("spelled_then_split", "SentencePiece"),
        ("metaspace_always_split", "SentencePiece"),
        ("some_bytes", "<0xE0>"),
        ("single_unknowns", "byte_fallback"),
    ],
)
def test_other_styles_are_refused(name, reason, source, export):
    styled(source, name)
    export().refused("would not tokenize", "tokenizer.json", reason)


def lowercases(file):
    file["normalizer"] = {"type": "Lowercase"}


def splits_otherwise(file):
    file["pre_tokenizer"]["pretokenizers"][0]["pattern"]["Regex"] += "|x"


def strips(file):
    file["added_tokens"][-1]["rstrip"] = True


def lacks_a_merge(file):
    file["model"]["merges"].pop()


def opens_twice(file):
    file["post_processor"]["single"].insert(0, file["post_processor"]["single"][0])


@pytest.mark.parametrize(
    ("name", "change", "reason"),
    [
        ("qwen2", lowercases, "Lowercase"),
        ("qwen2", splits_otherwise, "pre_tokenizer"),
        ("smollm2", strips, "<|tool|>"),
        ("llama2", lacks_a_merge, "would join"),
        ("llama2", opens_twice, "BOS"),
    ],
)
def test_a_known_tokenizer_with_a_change_is_refused(name, change, reason, source, export):
    styled(source, name)
    with checkpoint.editing_json(source / "tokenizer.json") as file:
        change(file)
    export().refused("would not tokenize", reason)


def test_a_token_that_needs_a_space_before_it(source, export):
    checkpoint.write_json(source / "tokenizer.json", styles.style("llama2"))
    assert "only after a space" in export().warnings


def test_every_token_needs_a_row(pare, tiny, tmp_path):
    source = checkpoint.copy(tiny, tmp_path)
    styled(source, "qwen2")
    pare.run("export", source, output=tmp_path / "gguf", to="gguf").refused("384 rows")


@llama_cpp.needed
def test_stop_ids(pare, source, export, tmp_path):
    tokenizer = Tokenizer.from_file(str(source / "tokenizer.json"))
    tokenizer.add_special_tokens(["<|im_end|>", "<halt>", "<cease>", "<other>"])
    tokenizer.save(str(source / "tokenizer.json"))
    stops = [corpus.EOS, *range(corpus.VOCABULARY, corpus.VOCABULARY + 3)]
    checkpoint.write_json(source / "generation_config.json", {"eos_token_id": stops})
    assert not export().warnings
    assert llama_cpp.stop_ids(tmp_path / "gguf" / FILE) == set(stops)
    pare.run("export", tmp_path / "gguf", output=tmp_path / "dense", to="dense").succeeded()
    returned = checkpoint.read_json(tmp_path / "dense" / "generation_config.json")["eos_token_id"]
    assert sorted(returned) == stops


def test_generation_stops_at_any_of_them(pare, source, export, tmp_path):
    (free,) = pare.generate(source, "bada")
    stop = free["ids"][3]
    stops = [corpus.EOS, stop, ROWS - 1, ROWS - 2]
    checkpoint.write_json(source / "generation_config.json", {"eos_token_id": stops})
    assert "three stop tokens" in export().warnings
    (stopped,) = pare.generate(tmp_path / "gguf", "bada")
    assert stopped == pare.generate(source, "bada")[0] != free


def test_chat_templates(pare, source, export, tmp_path):
    (source / "chat_template.jinja").write_text(TEMPLATE)
    (source / "additional_chat_templates").mkdir()
    (source / "additional_chat_templates" / "tool_use.jinja").write_text("tools" + TEMPLATE)
    export().succeeded()
    keys = gguf_files.read(tmp_path / "gguf").keys
    assert keys["tokenizer.chat_template"] == TEMPLATE
    assert keys["tokenizer.chat_template.tool_use"] == "tools" + TEMPLATE
    expected = pare.generate(source, "bada", chat=True)
    assert pare.generate(tmp_path / "gguf" / FILE, "bada", chat=True) == expected
    pare.run("export", tmp_path / "gguf", output=tmp_path / "dense", to="dense").succeeded()
    returned = AutoTokenizer.from_pretrained(tmp_path / "dense").chat_template
    assert returned == {"default": TEMPLATE, "tool_use": "tools" + TEMPLATE}


def test_a_file_without_a_template_says_so(pare, export, tmp_path):
    export().succeeded()
    outcome = pare.run("generate", tmp_path / "gguf", prompt="bada", chat=True)
    outcome.refused(FILE, "tokenizer.chat_template")
