"""Made-up text, and the tokenizer of the small models."""

import functools
import json
import random

from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors, trainers

VOCABULARY = 384
BOS, EOS = 0, 1

_SYLLABLES = [consonant + vowel for consonant in "bdklmnrst" for vowel in "aeiou"]


def _word(generator):
    return "".join(generator.choices(_SYLLABLES, k=generator.randint(1, 3)))


def texts(count, seed=0):
    """Documents of about 10 to 200 tokens."""
    generator = random.Random(seed)
    lengths = [generator.randint(5, 100) for _ in range(count)]
    return [" ".join(_word(generator) for _ in range(length)) + "." for length in lengths]


def text_of_length(tokens, seed=0):
    generator = random.Random(seed)
    text = " ".join(_word(generator) for _ in range(tokens))
    text = tokenizer().decode(encode(text)[:tokens])
    assert len(encode(text)) == tokens
    return text


def write_jsonl(path, documents):
    path.write_text("".join(json.dumps({"text": text}) + "\n" for text in documents))
    return path


@functools.cache
def tokenizer():
    """Byte-level BPE that starts a text with BOS when asked for special tokens."""
    result = Tokenizer(models.BPE())
    result.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    result.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=VOCABULARY,
        special_tokens=["<s>", "</s>"],
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    result.train_from_iterator(texts(50), trainer)
    result.post_processor = processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", BOS)])
    return result


def encode(text, special_tokens=False):
    return tokenizer().encode(text, add_special_tokens=special_tokens).ids


def random_rows(*lengths):
    generator = random.Random(0)
    return [generator.choices(range(VOCABULARY), k=length) for length in lengths]


def windows(model, path, length, count=None):
    """The text file's first whole windows, by that model's tokenizer."""
    own = Tokenizer.from_file(str(model / "tokenizer.json"))
    ids = own.encode(path.read_bytes().decode(), add_special_tokens=False).ids
    starts = range(0, len(ids) - length + 1, length)
    return [ids[start : start + length] for start in starts][:count]
