"""`pare logits`, against transformers and against a reader written from docs/logit-cache.md."""

import json
import os
import resource
import shutil
import signal
import subprocess
import time
from pathlib import Path

import numpy
import pytest
import torch
from train.logit_cache_format import (
    MANIFEST,
    decode_block,
    encode_block,
    read_as_documented,
    shard_checksum,
    split_blocks,
    write_manifest,
)

from reference import checkpoint, corpus, models
from reference.command import DEADLINE, Command

FIXTURE = Path(__file__).parent / "fixtures" / "logit-cache-v1"
FIXTURE_MODEL = Path(__file__).parent.parent / "checkpoint/fixtures/manifest-v1"
SHARD = "shard-00000.bin"
STORED = 1 / 1024  # the precision of a stored logarithm
COMPUTED = 1e-4  # how far pare's own may lie from transformers'


class Reader:
    """The library's own reader."""

    def __init__(self, build, scratch):
        self.probe, self.scratch = Command(build / "probe_logit_cache"), scratch

    def run(self, cache, mode="rows", *more):
        return self.probe.run(cache, mode, self.scratch / "distributions", *more)

    def rows(self, cache):
        return self.run(cache).json, self._distributions(cache)

    def look_up(self, cache, sequences):
        path = self.scratch / "sequences.json"
        path.write_text(json.dumps({"sequences": sequences}))
        return self.run(cache, "lookup", path).json["missing"], self._distributions(cache)

    def complaint(self, cache):
        outcome = self.run(cache)
        assert outcome.status == 1, outcome.stderr
        return outcome.stderr

    def _distributions(self, cache):
        width = json.loads((cache / MANIFEST).read_text())["most_entries"]
        layout = [("n", "<u4"), ("tail", "<f4"), ("ids", "<i4", (width,)), ("p", "<f4", (width,))]
        records = numpy.fromfile(self.scratch / "distributions", layout).tolist()
        return [(ids[:n].tolist(), p[:n].astype(float), tail) for n, tail, ids, p in records]


@pytest.fixture
def reader(build, tmp_path):
    return Reader(build, tmp_path)


@pytest.fixture(scope="module")
def dump(pare, tiny, documents):
    defaults = {"data": documents, "seq_length": 64, "samples": 12, "eval_samples": 2}
    defaults |= {"precision": "fp32", "json": True}

    def run(output, teacher=tiny, through=pare.run, **options):
        return through("logits", teacher, "-o", output, **defaults | options)

    return run


@pytest.fixture(scope="module")
def cache(dump, tmp_path_factory):
    folder = tmp_path_factory.mktemp("caches") / "top-16"
    dump(folder).succeeded()
    return folder


@pytest.fixture
def copy(cache, tmp_path):
    return shutil.copytree(cache, tmp_path / "copy")


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def sequences_of(parts):
    return [
        sequence for part in ("training", "held_out") for row in parts[part] for sequence in row
    ]


def log_probabilities(teacher, sequences, temperature=1):
    """[target, vocabulary], by transformers."""
    logits = models.logits(models.load(teacher), [ids for ids, _ in sequences])
    predicts = torch.tensor([bool(flag) for _, targets in sequences for flag in [*targets[1:], 0]])
    return (logits[predicts].double() / temperature).log_softmax(-1).numpy()


def assert_same(distributions, others):
    for (ids, shares, tail), other in zip(distributions, others, strict=True):
        assert ids == other[0]
        assert abs(numpy.log(shares / other[1])).max() < 1e-6
        assert abs(tail - other[2]) <= 1e-6 * tail


def assert_likeliest(distributions, expected, tolerance=STORED + COMPUTED):
    for (ids, shares, tail), logarithms in zip(distributions, expected, strict=True):
        rest = numpy.delete(logarithms, ids)
        assert len(rest) == len(logarithms) - len(ids)
        assert abs(numpy.log(shares) - logarithms[ids]).max() <= tolerance
        assert (rest <= logarithms[ids].min() + COMPUTED).all()
        assert abs(tail - numpy.exp(rest).sum()) <= tolerance * tail
        assert abs(shares.sum() + tail - 1) < 1e-6


@pytest.mark.parametrize(
    ("options", "entries"), [({}, 16), ({"top_k": 1}, 1), ({"top_k": 10**6}, corpus.VOCABULARY)]
)
def test_it_keeps_the_teachers_likeliest_tokens(dump, reader, tiny, tmp_path, options, entries):
    result = dump(tmp_path / "cache", **options).json
    parts, distributions = reader.rows(tmp_path / "cache")
    sequences = sequences_of(parts)
    assert_likeliest(distributions, log_probabilities(tiny, sequences))
    assert {len(ids) for ids, _, _ in distributions} == {entries}
    assert (len(parts["training"]), len(parts["held_out"])) == (12, 2)
    assert (parts["teacher"], parts["seq_length"]) == (str(tiny), 64)

    tokens = sum(len(ids) for ids, _ in sequences)
    size = sum(map(len, contents(tmp_path / "cache").values()))
    assert result.pop("seconds") > 0
    assert result == {
        "output": str(tmp_path / "cache"),
        "rows": 14,
        "tokens": tokens,
        "positions": len(distributions),
        "bytes": size,
        "bytes_per_token": pytest.approx(size / tokens),
        "top_k": entries,
        "mean_tail": pytest.approx(numpy.mean([tail for _, _, tail in distributions]), rel=STORED),
    }
    assert sorted(os.listdir(tmp_path)) == ["cache", "distributions"]


def test_a_tiny_tail_keeps_its_precision(dump, reader, tiny, tmp_path):
    dump(tmp_path / "cache", temperature=0.1).succeeded()
    parts, distributions = reader.rows(tmp_path / "cache")
    assert parts["temperature"] == 0.1
    assert 0 < min(tail for _, _, tail in distributions) < 1e-10
    expected = log_probabilities(tiny, sequences_of(parts), 0.1)
    assert_likeliest(distributions, expected, STORED + COMPUTED / 0.1)


def test_top_p_keeps_just_enough(dump, reader, tiny, tmp_path):
    dump(tmp_path / "cache", top_k=24, top_p=0.3, min_k=12).succeeded()
    parts, distributions = reader.rows(tmp_path / "cache")
    expected = log_probabilities(tiny, sequences_of(parts))
    assert_likeliest(distributions, expected)
    counts = numpy.array([len(ids) for ids, _, _ in distributions])
    reached = numpy.exp(-numpy.sort(-expected)).cumsum(-1)
    least, most = (((reached < p).sum(-1) + 1).clip(12, 24) for p in (0.3 - 1e-5, 0.3 + 1e-5))
    assert ((least <= counts) & (counts <= most)).all()
    assert {12, 18, 24} <= set(counts)


def test_draws_are_unbiased(dump, reader, tiny, tmp_path):
    assert dump(tmp_path / "cache", draws=50, samples=40).json["mean_tail"] == 0
    parts, distributions = reader.rows(tmp_path / "cache")
    expected = numpy.exp(log_probabilities(tiny, sequences_of(parts)))
    drawn = numpy.zeros_like(expected)
    for row, (ids, shares, tail) in zip(drawn, distributions, strict=True):
        row[ids] = shares
        assert tail == 0
    assert abs(drawn * 50 - (drawn * 50).round()).max() < 1e-4
    # Stratified draws follow each row's own distribution.
    assert abs(drawn.cumsum(-1) - expected.cumsum(-1)).max() <= 1 / 50 + COMPUTED
    # Neither an id nor a rank is favoured. Independent draws would have these deviations.
    for order in numpy.indices(drawn.shape)[1], expected.argsort(-1):
        errors = numpy.take_along_axis(drawn - expected, order, -1).sum(0)
        deviations = (numpy.take_along_axis(expected, order, -1).sum(0) / 50) ** 0.5
        assert abs(errors / deviations).max() < 4.5


def test_draws_follow_the_seed_and_the_text_but_not_its_place(dump, reader, tmp_path):
    held_out = corpus.write_jsonl(tmp_path / "held-out.jsonl", corpus.texts(6, seed=5))
    dump(tmp_path / "first", draws=8, data=held_out, no_eval=True, eval_samples=None).succeeded()
    sequences = reader.rows(tmp_path / "first")[0]["training"][0]
    first = [ids for ids, _, _ in reader.look_up(tmp_path / "first", sequences)[1]]
    for seed in 0, 1:
        dump(tmp_path / str(seed), draws=8, eval_data=held_out, seed=seed).succeeded()
        missing, distributions = reader.look_up(tmp_path / str(seed), sequences)
        assert missing == 0
        assert ([ids for ids, _, _ in distributions] == first) == (seed == 0)


@pytest.mark.parametrize("options", [{"top_p": 0.2}, {"draws": 20}])
def test_the_manual_is_enough_to_read_it(dump, reader, tmp_path, options):
    dump(tmp_path / "cache", samples=20, **options).succeeded()
    parts, distributions = read_as_documented(tmp_path / "cache")
    own_parts, own_distributions = reader.rows(tmp_path / "cache")
    assert parts.items() <= own_parts.items()
    assert_same(distributions, own_distributions)


def test_version_1_stays_readable(pare, reader, tmp_path):
    teacher = tmp_path / "teacher"
    pare.run("export", FIXTURE_MODEL, "-o", teacher, to="dense", dtype="f32").succeeded()
    parts, distributions = reader.rows(FIXTURE)
    documented_parts, documented = read_as_documented(FIXTURE)
    assert documented_parts.items() <= parts.items()
    assert_same(distributions, documented)
    assert_likeliest(distributions, log_probabilities(teacher, sequences_of(parts)))


def test_a_sequence_is_found_by_its_ids_in_any_order_with_any_fewer_targets(reader, cache, tiny):
    sequences = sequences_of(reader.rows(cache)[0])[::-1]
    sequences = [
        [ids, [t * (i % 3 > 0) for i, t in enumerate(targets)]] for ids, targets in sequences
    ]
    missing, distributions = reader.look_up(cache, sequences)
    assert missing == 0
    assert_likeliest(distributions, log_probabilities(tiny, sequences))

    ids, targets = max(sequences, key=lambda sequence: len(sequence[0]))
    others = [[ids[:-1], targets[:-1]], [[*ids[:-1], ids[-1] ^ 1], targets], [[5, 6], [0, 0]]]
    assert reader.look_up(cache, sequences + others)[0] == 2


def test_only_a_chats_targets_are_stored(dump, reader, tiny, tmp_path):
    teacher = shutil.copytree(tiny, tmp_path / "teacher")
    template = "{% for m in messages %}<s>{{ m.role }}:{{ m.content }}</s>{% endfor %}"
    prompt = "{% if add_generation_prompt %}<s>assistant:{% endif %}"
    (teacher / "chat_template.jinja").write_text(template + prompt)
    texts = iter(corpus.texts(48))
    chats = [
        [{"role": role, "content": next(texts)} for role in ("user", "assistant") * 2]
        for _ in range(12)
    ]
    data = tmp_path / "chats.jsonl"
    data.write_text("".join(json.dumps({"messages": chat}) + "\n" for chat in chats))
    result = dump(tmp_path / "cache", teacher, data=data, seq_length=1024).json
    assert 0.3 < result["positions"] / result["tokens"] < 0.7
    parts, distributions = reader.rows(tmp_path / "cache")
    sequences = sequences_of(parts)
    assert_likeliest(distributions, log_probabilities(teacher, sequences))
    with_prompts = [[ids, [1] * len(ids)] for ids, _ in sequences]
    assert reader.look_up(tmp_path / "cache", with_prompts)[0] == len(sequences)


def test_without_data_the_teacher_writes_the_rows(dump, reader, tiny, tmp_path):
    options = {"data": None, "samples": None, "teacher_tokens": 256}
    assert dump(tmp_path / "cache", **options).json["tokens"] >= 256
    parts, distributions = reader.rows(tmp_path / "cache")
    assert_likeliest(distributions, log_probabilities(tiny, sequences_of(parts)))
    assert "nothing to do" in dump(tmp_path / "cache", **options).succeeded().stderr
    dump(tmp_path / "cache", seed=1, **options).failed("seed was 0, and is now 1")


@pytest.mark.heavy
def test_a_huge_vocabulary_of_noise_takes_at_most_64_bytes_a_token(dump, reader, tmp_path):
    teacher = models.write(tmp_path / "teacher", vocab_size=2**18, hidden_size=16, head_dim=16)
    assert dump(tmp_path / "cache", teacher, samples=16).json["bytes_per_token"] <= 64
    sequences = reader.rows(tmp_path / "cache")[0]["training"][0]
    distributions = reader.look_up(tmp_path / "cache", sequences)[1]
    assert max(max(ids) for ids, _, _ in distributions) > 2**17
    assert_likeliest(distributions, log_probabilities(teacher, sequences))


def test_the_guard_device_and_one_thread_give_the_same_bytes(dump, build, cache, tmp_path):
    guarded = Command(build / "pare_guarded")
    dump(tmp_path / "cache", through=guarded.run, device="guard", threads=1).succeeded()
    assert contents(tmp_path / "cache") == contents(cache)


def flip(path, at):
    data = bytearray(path.read_bytes())
    data[at] ^= 4
    path.write_bytes(data)


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (lambda c: flip(c / SHARD, 0), f"{SHARD} is damaged"),
        (lambda c: flip(c / SHARD, 14), f"{SHARD} is damaged"),
        (lambda c: flip(c / SHARD, -20), f"{SHARD} is damaged"),
        (lambda c: flip(c / "shard-00001.bin", 999), "shard-00001.bin is damaged"),
        (lambda c: os.truncate(c / SHARD, 5000), f"{SHARD} is damaged"),
        (lambda c: (c / SHARD).unlink(), SHARD),
        (
            lambda c: (c / SHARD).write_bytes(
                b"".join([*split_blocks((c / SHARD).read_bytes())][::-1])
            ),
            f"{SHARD} does not belong",
        ),
        (
            lambda c: flip(c / MANIFEST, (c / MANIFEST).read_text().index("1.0,")),
            f"{MANIFEST} was damaged",
        ),
        (lambda c: (c / MANIFEST).write_text('{"version": 2}'), "newer pare"),
        (lambda c: (c / "logit_cache.xxh3").unlink(), "logit_cache.xxh3"),
    ],
)
def test_damage_is_named_and_overwrite_mends_it(dump, reader, cache, copy, damage, words):
    damage(copy)
    assert words in reader.complaint(copy)
    dump(copy).failed(words, "--overwrite")
    dump(copy, overwrite=True).succeeded()
    assert contents(copy) == contents(cache)


@pytest.mark.parametrize(
    ("column", "value"),
    [
        (None, None),
        ("rows", 1000),
        ("lengths", 0),
        ("tokens", corpus.VOCABULARY),
        ("targets", 1),
        ("counts", 17),
        ("ids", 2**31),
        ("weights", 2**30),
    ],
)
def test_another_writers_blocks_are_checked_beyond_their_checksums(reader, copy, column, value):
    blocks = [decode_block(block) for block in split_blocks((copy / SHARD).read_bytes())]
    if column:
        blocks[0][column][0] = value
    data = b"".join(map(encode_block, blocks))
    (copy / SHARD).write_bytes(data)
    manifest = json.loads((copy / MANIFEST).read_text())
    manifest["shards"][0] |= {"bytes": len(data), "checksum": shard_checksum(data)}
    write_manifest(copy, manifest)
    if column:
        assert "malformed" in reader.complaint(copy)
    else:
        assert_same(reader.rows(copy)[1], read_as_documented(copy)[1])


@pytest.mark.parametrize(
    "change", [{"most_entries": 385}, {"vocabulary": "384"}, {"shards": []}, {"job": None}]
)
def test_a_manifest_out_of_range_is_refused(reader, copy, change):
    write_manifest(copy, json.loads((copy / MANIFEST).read_text()) | change)
    assert "out of range" in reader.complaint(copy)


def test_rows_longer_than_the_manifest_says_are_refused(reader, copy):
    manifest = json.loads((copy / MANIFEST).read_text())
    manifest["job"]["seq-length"] = 4
    write_manifest(copy, manifest)
    assert "seq-length" in reader.complaint(copy)


def test_a_model_is_no_cache(reader, tiny):
    assert "is no logit cache" in reader.complaint(tiny)


def test_a_finished_command_changes_nothing_and_another_is_refused_by_name(
    dump, copy, tiny, documents
):
    def stamps():
        return [path.stat().st_ctime_ns for path in (copy.parent, copy, *copy.iterdir())]

    other_data = corpus.write_jsonl(copy.parent / "other.jsonl", corpus.texts(80, seed=3))
    moved_data = shutil.copy(documents, copy.parent)
    other_teacher = models.write(copy.parent / "other", "qwen2", rms_norm_eps=1e-3)
    before = stamps()
    assert dump(copy, data=moved_data, seed=7).json["rows"] == 14
    dump(copy, top_k=8).failed("top-k was 16, and is now 8")
    dump(copy, data=other_data).failed("data was")
    dump(copy, other_teacher).failed("teacher")
    assert stamps() == before
    assert dump(copy, top_k=8, overwrite=True).json["top_k"] == 8


def test_what_a_kill_after_publishing_left_is_cleared(dump, copy):
    workplace = copy.with_suffix(".partial")
    for folder in workplace, copy.parent / ".copy.pare-partial":
        folder.mkdir()
    job = json.loads((copy / MANIFEST).read_text())["job"]
    (workplace / "job.json").write_text(json.dumps({"version": 1, "parts": {"logits": job}}))
    (workplace / "pare.lock").touch()
    shutil.copy(copy / SHARD, workplace)
    dump(copy).succeeded()
    assert os.listdir(copy.parent) == ["copy"]


@pytest.fixture(scope="module")
def long_job(dump, tmp_path_factory):
    """Options that take several waves, and the files that they give."""
    folder = tmp_path_factory.mktemp("long")
    data = corpus.write_jsonl(folder / "data.jsonl", corpus.texts(500))
    options = {"data": data, "samples": None}
    assert dump(folder / "cache", **options).json["tokens"] > 5 * 8192
    return options, contents(folder / "cache")


def interrupt(words, shard, number):
    """Sends a signal once the shard has its first bytes."""
    with subprocess.Popen(words, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        deadline = time.monotonic() + DEADLINE
        while not (shard.exists() and shard.stat().st_size):
            assert process.poll() is None and time.monotonic() < deadline
            time.sleep(0.001)
        process.send_signal(number)
    assert process.returncode == -number


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
@pytest.mark.slow
def test_a_stopped_dump_goes_on_to_the_same_bytes(dump, pare, long_job, tmp_path, number):
    options, expected = long_job
    output = tmp_path / "cache"
    interrupt(
        dump(output, through=pare.words, **options), tmp_path / "cache.partial" / SHARD, number
    )
    assert os.listdir(tmp_path) == ["cache.partial"]
    dump(output, top_k=4, **options).failed("top-k was 16, and is now 4")
    outcome = dump(output, **options).succeeded()
    assert number == signal.SIGKILL or "resuming after" in outcome.stderr
    assert contents(output) == expected
    assert os.listdir(tmp_path) == ["cache"]


@pytest.mark.parametrize("damaged", [False, True])
@pytest.mark.slow
def test_a_dump_resumes_from_any_state_of_its_shard(dump, long_job, tmp_path, damaged):

    options, expected = long_job
    output, limit = tmp_path / "cache", len(expected[SHARD]) * 3 // 4

    def full_disk():
        resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit))

    dump(output, prepare=full_disk, **options).failed(SHARD)
    if damaged:
        flip(tmp_path / "cache.partial" / SHARD, limit // 2)
    assert "resuming after" in dump(output, **options).succeeded().stderr
    assert contents(output) == expected


def test_a_teacher_that_overflows_is_named(dump, tiny, tmp_path):
    teacher = shutil.copytree(tiny, tmp_path / "teacher")
    tensors = checkpoint.read_tensors(teacher)
    tensors["model.norm.weight"].fill_(3e38)
    checkpoint.write_tensors(teacher, tensors)
    dump(tmp_path / "cache", teacher).failed("NaN or infinite")
    assert os.listdir(tmp_path) == ["teacher"]


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"draws": 8, "top_k": 4}, "cannot go with top-k"),
        ({"draws": 10**6}, "draws is"),
        ({"min_k": 4}, "needs one"),
        ({"min_k": 17, "top_p": 0.5}, "raise top-k"),
        ({"top_p": 0}, "top-p is 0"),
        ({"top_p": 90}, "top-p is 90"),
        ({"temperature": 0}, "temperature is 0"),
    ],
)
def test_meaningless_options_are_refused_before_the_teacher_is_sought(
    dump, tmp_path, options, words
):
    dump(tmp_path / "cache", tmp_path / "absent", **options).misused(words)
    assert not os.listdir(tmp_path)


@pytest.mark.slow
@pytest.mark.heavy
def test_the_real_model(dump, reader, smollm, corpora, tmp_path):
    data = corpora / "c4" / "c4_sample.jsonl"
    result = dump(tmp_path / "cache", smollm, data=data, seq_length=512, samples=2).json
    assert result["bytes_per_token"] <= 64
    parts, distributions = reader.rows(tmp_path / "cache")
    assert_likeliest(distributions, log_probabilities(smollm, sequences_of(parts)))


@pytest.mark.slow
@pytest.mark.heavy
def test_over_a_million_tokens_take_several_shards(dump, reader, tiny, tmp_path):
    data = corpus.write_jsonl(tmp_path / "data.jsonl", corpus.texts(12000))
    dump(tmp_path / "cache", data=data, samples=None, top_k=1).succeeded()
    parts = read_as_documented(tmp_path / "cache")[0]
    assert len(json.loads((tmp_path / "cache" / MANIFEST).read_text())["shards"]) > 2
    sequences = sequences_of(parts)[::-500]
    distributions = reader.look_up(tmp_path / "cache", sequences)[1]
    assert_likeliest(distributions, log_probabilities(tiny, sequences))


@pytest.mark.slow
@pytest.mark.heavy
def test_a_row_whose_activations_spill_to_disk(dump, reader, tmp_path):
    sizes = {"hidden_size": 8192, "head_dim": 16, "intermediate_size": 16, "num_hidden_layers": 1}
    teacher = models.write(tmp_path / "teacher", max_position_embeddings=4096, **sizes)
    data = corpus.write_jsonl(tmp_path / "data.jsonl", [" ".join(corpus.texts(60))])
    options = {"seq_length": 3200, "samples": 1, "no_eval": True, "eval_samples": None}
    assert dump(tmp_path / "cache", teacher, data=data, **options).json["tokens"] == 3200
    parts, distributions = reader.rows(tmp_path / "cache")
    assert_likeliest(distributions, log_probabilities(teacher, sequences_of(parts)))
