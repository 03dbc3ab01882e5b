"""Small tokenizers in the styles of the model families, and pare's reading of them."""

import functools
import json
import random
import subprocess

from tokenizers import Regex, Tokenizer, decoders, models, trainers
from tokenizers import normalizers as norm
from tokenizers import pre_tokenizers as pre
from tokenizers import processors as post

SMALL_STACK = ["sh", "-c", 'ulimit -s 256 && exec "$@"', "sh"]

LLAMA3_WORDS = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
QWEN2_WORDS = LLAMA3_WORDS.replace(r"\p{N}{1,3}", r"\p{N}")
TEKKEN_WORDS = (
    r"[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+"
    r"|[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*"
    r"|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)

FRAGMENTS = [
    *("the", "The", "THE", "quick", "fox", "tokenizer", "a", "aa", "aaa", "ab", "x", "_", "a_b"),
    *(" ", " ", " ", " ", "  ", "    ", "\n", "\n\n", "\r\n", "\t", "\x0b", "\x1c", "\x00", "\x7f"),
    *("\x85", "\xa0", "\xad", "\u180e", "\u200b", "\u2028", "\u3000", "\ufeff", "\ufffd"),
    *("'s", "'S", "'\u017f", "'ll", "'RE", "\u2019t", ".", ",", "...", "-", "--", "/", "!?", "€"),
    *("1", "12", "1234567", "3.14", "²", "½", "Ⅷ", "٣", "\U00011de0", "\U0001ccf0"),
    *("é", "e\u0301", "\u0301", "\u0323\u0307", "\u0307\u0323", "\u212b", "\u0f73", "\u0958"),
    *("ﬁ", "İ", "ß", "ǅ", "Σ", "Привет", "مرحبا", "नमस्ते", "ไทย"),
    *("한국어", "\u1112\u1161\u11ab", "하\u11a7", "日本語", "ｶﾞ"),
    *("🙂", "👩\u200d👩\u200d👧", "🇫🇷", "❤\ufe0f", "\U00031350", "\u1c89", "\u1df9", "\U0010ffff"),
    *("<s>", "</s>", "<unk>", "<0x41>", "<|tool|>", "<", ">", "Ġ", "▁", "▁▁"),
]


def awkward_texts(count, seed=0, fragments=FRAGMENTS, longest=24):
    generator = random.Random(seed)
    sizes = [generator.randint(0, longest) for _ in range(count)]
    return ["".join(generator.choices(fragments, k=size)) for size in sizes]


def _train(tokenizer, **options):
    trainer = trainers.BpeTrainer(
        vocab_size=900, special_tokens=["<unk>", "<s>", "</s>"], show_progress=False, **options
    )
    tokenizer.train_from_iterator(awkward_texts(1500, seed=99), trainer)
    tokenizer.add_tokens(["<|tool|>"])
    return json.loads(tokenizer.to_str())


def _with_bos():
    return post.TemplateProcessing("<s> $A", special_tokens=[("<s>", 1)])


def _byte_level(*splits, normalizer=None, processor=None, **model):
    tokenizer = Tokenizer(models.BPE(**model))
    tokenizer.normalizer = normalizer
    tokenizer.pre_tokenizer = pre.Sequence(list(splits))
    tokenizer.post_processor = processor
    tokenizer.decoder = decoders.ByteLevel()
    return _train(tokenizer, initial_alphabet=pre.ByteLevel.alphabet())


def _by_pattern(pattern, **options):
    spelling = pre.ByteLevel(add_prefix_space=False, use_regex=False)
    return _byte_level(pre.Split(Regex(pattern), "isolated"), spelling, **options)


def _llama3():
    processor = post.Sequence([post.ByteLevel(), _with_bos()])
    file = _by_pattern(LLAMA3_WORDS, processor=processor, ignore_merges=True)
    del file["model"]["merges"][::7]  # so that some words are tokens that merging cannot reach
    return file


def _sentencepiece(normalizer=None, pre_tokenizer=None, bytes_known=range(256), **model):
    model = {"unk_token": "<unk>", "fuse_unk": True, "byte_fallback": True} | model
    tokenizer = Tokenizer(models.BPE(**model))
    tokenizer.normalizer = normalizer
    tokenizer.pre_tokenizer = pre_tokenizer
    tokenizer.post_processor = _with_bos()
    tokenizer.decoder = decoders.Sequence(
        [
            decoders.Replace("▁", " "),
            decoders.ByteFallback(),
            decoders.Fuse(),
            decoders.Strip(" ", 1, 0),
        ]
    )
    file = _train(tokenizer)
    # Without its rarest characters, the model has to fall back.
    vocab = file["model"]["vocab"]
    rare = set("🙂ไ日²é\x00\u0301")
    tokens = [token for token in vocab if not rare & set(token)]
    tokens += [name for byte in bytes_known if (name := f"<0x{byte:02X}>") not in tokens]
    file["model"]["vocab"] = {token: i for i, token in enumerate(tokens)}
    file["model"]["merges"] = [m for m in file["model"]["merges"] if not rare & set("".join(m))]
    return file


def _llama2(**options):
    return _sentencepiece(norm.Sequence([norm.Prepend("▁"), norm.Replace(" ", "▁")]), **options)


def _metaspace(scheme, split):
    file = _sentencepiece(pre_tokenizer=pre.Metaspace(prepend_scheme=scheme, split=split))
    return file | ({"decoder": file["pre_tokenizer"]} if split else {})


_BUILDERS = {
    "gpt2": lambda: _byte_level(
        pre.ByteLevel(add_prefix_space=True),
        processor=post.RobertaProcessing(("</s>", 2), ("<s>", 1)),
    ),
    "smollm2": lambda: _byte_level(pre.Digits(True), pre.ByteLevel(add_prefix_space=False)),
    "spelled_then_split": lambda: _byte_level(pre.ByteLevel(), pre.Digits(False)),
    "llama3": _llama3,
    "qwen2": lambda: _by_pattern(QWEN2_WORDS, normalizer=norm.NFC(), processor=post.ByteLevel()),
    "tekken": lambda: _by_pattern(TEKKEN_WORDS),
    "llama2": _llama2,
    "fused_unknowns": lambda: _llama2(byte_fallback=False),
    "single_unknowns": lambda: _llama2(byte_fallback=False, fuse_unk=False),
    "some_bytes": lambda: _llama2(bytes_known=range(0xE0)),
    "no_unknown": lambda: _llama2(byte_fallback=False, unk_token=None) | {"decoder": None},
} | {
    f"metaspace_{scheme}_{'split' if split else 'whole'}": functools.partial(
        _metaspace, scheme, split
    )
    for scheme in ("always", "first", "never")
    for split in (False, True)
}
STYLES = list(_BUILDERS)


@functools.cache
def _trained(name):
    return json.dumps(_BUILDERS[name]())


def style(name):
    """The contents of a tokenizer.json, which the caller may change."""
    return json.loads(_trained(name))


def component(part):
    """The JSON of one of `tokenizers`' own components."""
    return json.loads(part.__getstate__())


class Pair:
    """One tokenizer.json as `tokenizers` and pare read it."""

    def __init__(self, build, folder, file=None):
        self.program, self.folder = build / "probe_tokenizer", folder
        if file is not None:
            (folder / "tokenizer.json").write_text(json.dumps(file))

    @functools.cached_property
    def reference(self):
        return Tokenizer.from_file(str(self.folder / "tokenizer.json"))

    def _run(self, requests, threads):
        return subprocess.run(
            [*SMALL_STACK, self.program, self.folder, str(threads)],
            input="".join(json.dumps(request) + "\n" for request in requests).encode(),
            capture_output=True,
            timeout=300,  # only so that a hang ends
        )

    def ask(self, requests, threads=2):
        result = self._run(requests, threads)
        assert result.returncode == 0, result.stderr.decode()
        return [json.loads(line) for line in result.stdout.splitlines()]

    def refusal(self, text=""):
        result = self._run([{"encode": text}], threads=2)
        assert result.returncode == 1, result.stderr.decode()
        (message,) = result.stderr.decode().splitlines()
        return message

    def encode(self, texts, special=False, threads=2):
        return self.ask(({"encode": text, "special": special} for text in texts), threads)

    def differing(self, texts, special=False, threads=2):
        """The texts, shortened for a report, whose ids differ."""
        # Only this way of encoding tracks the offsets that Metaspace's scheme "first" goes by.
        expected = self.reference.encode_batch(texts, add_special_tokens=special)
        actual = self.encode(texts, special, threads)
        return [
            ascii(text[:200])
            for text, ids, encoding in zip(texts, actual, expected, strict=True)
            if ids != encoding.ids
        ]

    def check_decoding(self, rows):
        for special in False, True:
            actual = self.ask({"decode": ids, "special": special} for ids in rows)
            assert actual == self.reference.decode_batch(rows, skip_special_tokens=not special)
