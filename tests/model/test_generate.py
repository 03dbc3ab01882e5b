"""`pare generate` against transformers."""

import pytest
import torch
from tokenizers import Tokenizer

from reference import checkpoint, corpus, decoder, models

PROMPTS = ["kalo mi", "d", corpus.text_of_length(70), 'a "quoted"\nline, naïve 🙂']
TOKENS = 24


def continuation(network, prompt, count=TOKENS):
    return models.greedy(network, corpus.encode(prompt, special_tokens=True), count)


@pytest.mark.parametrize(
    "settings",
    [
        {"family": "llama", "tie_word_embeddings": True},
        {"family": "llama", "vocab_size": 3 * corpus.VOCABULARY},
        {"family": "mistral", "sliding_window": 9},
        {"family": "qwen2"},
        {"family": "qwen3", "head_dim": 32},
    ],
    ids=str,
)
def test_a_greedy_batch(settings, pare, tmp_path):
    folder = models.write(tmp_path / "model", **settings)
    network = models.load(folder)
    completions = pare.generate(folder, PROMPTS, ignore_eos=True)
    assert [c["prompt"] for c in completions] == PROMPTS
    assert [c["ids"] for c in completions] == [continuation(network, p) for p in PROMPTS]
    assert {c["finish_reason"] for c in completions} == {"length"}


def test_a_weight_only_model(pare, quantized):
    network = decoder.load(quantized("w4a16_nvfp4"))
    completions = pare.generate(quantized("w4a16_nvfp4"), PROMPTS, ignore_eos=True)
    assert [c["ids"] for c in completions] == [continuation(network, p) for p in PROMPTS]


def test_text_and_totals(pare, tiny):
    options = {"prompt": PROMPTS, "max_tokens": TOKENS}
    reply = pare.json("generate", tiny, **options)
    assert reply["tokens"] == sum(len(c["ids"]) for c in reply["completions"])
    assert reply["tokens_per_second"] > 0
    printed = pare.run("generate", tiny, **options).succeeded().stdout
    for completion in reply["completions"]:
        assert completion["text"] == corpus.tokenizer().decode(completion["ids"])
        # Reading a pipe as text has turned every carriage return into a newline.
        assert completion["text"].replace("\r\n", "\n").replace("\r", "\n") in printed


@pytest.mark.parametrize("file", ["generation_config.json", "config.json"])
def test_each_row_ends_at_any_stop_token(file, pare, tiny, tmp_path):
    network = models.load(tiny)
    endless = [continuation(network, prompt) for prompt in PROMPTS]
    stops = [corpus.EOS, endless[0][5], endless[2][11]]
    folder = checkpoint.copy(tiny, tmp_path)
    with checkpoint.editing_json(folder / file) as settings:
        settings["eos_token_id"] = stops

    for completion, ids in zip(pare.generate(folder, PROMPTS), endless, strict=True):
        end = next((i for i, token in enumerate(ids) if token in stops), TOKENS)
        assert completion["ids"] in (ids[:end], ids[: end + 1])
        assert completion["finish_reason"] == ("stop" if end < TOKENS else "length")
    assert [c["ids"] for c in pare.generate(folder, PROMPTS, ignore_eos=True)] == endless


def test_the_seed_decides_a_sample(pare, tiny):
    def sample(seed):
        completions = pare.generate(tiny, ["kalo"] * 2, temperature=1, seed=seed, ignore_eos=True)
        return [completion["ids"] for completion in completions]

    first = sample(1)
    assert first == sample(1) != sample(2)
    assert first[0] != first[1]


@pytest.mark.parametrize("temperature", [0.5, 1.5])
def test_samples_follow_the_softmax(temperature, pare, tiny):
    """The logits of the sampled tokens have the mean that the distribution predicts."""
    options = {"temperature": temperature, "max_tokens": 16, "ignore_eos": True}
    network, prompt = models.load(tiny), corpus.encode("kalo", special_tokens=True)
    excess = variance = 0
    for completion in pare.generate(tiny, ["kalo"] * 64, **options):
        ids = completion["ids"]
        logits = models.logits(network, [prompt + ids[:-1]])[-len(ids) :]
        chances = (logits / temperature).softmax(-1)
        centred = logits - (chances * logits).sum(-1, keepdim=True)
        excess += centred.gather(1, torch.tensor(ids)[:, None]).sum()
        variance += (chances * centred**2).sum()
    assert abs(excess) < 4 * variance**0.5


@pytest.mark.heavy
def test_real_model(pare, smollm):
    prompts = ["The three primary colors are", "def fibonacci(n):"]
    tokenizer = Tokenizer.from_file(str(smollm / "tokenizer.json"))
    network = models.load(smollm)
    for completion in pare.generate(smollm, prompts, max_tokens=16):
        prompt = torch.tensor([tokenizer.encode(completion["prompt"]).ids])
        ids = network.generate(prompt, max_new_tokens=16, do_sample=False)[0, prompt.shape[1] :]
        assert completion["ids"] == ids.tolist()
        assert completion["text"] == tokenizer.decode(ids.tolist())
