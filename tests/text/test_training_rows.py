"""The rules by which files, and a teacher's own text, become rows."""

import json

import pytest
from text.chats import CHATML, assistant, probe, user, write_rows

from reference import corpus, models
from text import chats

TEXTS = corpus.texts(200)


def document(text):
    return [*corpus.encode(text, special_tokens=True), corpus.EOS]


def sequences(rows):
    return [sequence["ids"] for row in rows for sequence in row]


def stream(rows):
    return [token for ids in sequences(rows) for token in ids]


def joined(texts):
    return [token for text in texts for token in document(text)]


def lengths(rows):
    return [len(stream([row])) for row in rows]


@pytest.fixture(scope="module")
def chat_model(tiny, tmp_path_factory):
    folder = tmp_path_factory.mktemp("chat") / "model"
    return chats.model_with(folder, tiny, CHATML.replace("<|im_end|>", "</s>"), markers=[])


@pytest.fixture(params=["documents", "chats", "both"])
def mixture(request, tmp_path):
    def row(index, text):
        is_chat = {"documents": False, "chats": True, "both": index % 3}[request.param]
        return {"prompt": text[:20], "completion": text} if is_chat else {"text": text}

    return write_rows(tmp_path / "data.jsonl", [row(*pair) for pair in enumerate(TEXTS)])


def test_documents_form_one_stream(build, tiny, tmp_path):
    data = corpus.write_jsonl(tmp_path / "data.jsonl", ["", *TEXTS])
    made = probe(build, tiny, data, 50, "no_eval").json
    assert made["held_out"] == []
    assert stream(made["training"]) == joined(TEXTS)
    assert set(lengths(made["training"])[:-1]) == {50}
    for sequence in (sequence for row in made["training"] for sequence in row):
        assert corpus.BOS not in sequence["ids"][1:]
        assert sequence["targets"] == [0] + [1] * (len(sequence["ids"]) - 1)


def test_every_row_has_a_target(build, tiny, documents):
    rows = probe(build, tiny, documents, 2).json["training"]
    assert all([sequence["targets"] for sequence in row] == [[0, 1]] for row in rows)


def test_samples_are_a_prefix_and_change_nothing_held_out(build, chat_model, mixture):
    whole = probe(build, chat_model, mixture, 256, "eval_samples=3").json
    assert len(whole["held_out"]) == 3
    for count in 1, 7, 40:
        part = probe(build, chat_model, mixture, 256, "eval_samples=3", f"samples={count}").json
        assert part == {"training": whole["training"][:count], "held_out": whole["held_out"]}


def test_samples_hold_the_first_records_whatever_their_kind(build, chat_model, mixture):
    part = probe(build, chat_model, mixture, 128, "no_eval", "samples=24").json["training"]
    text = corpus.tokenizer().decode(stream(part))
    assert all(expected[:40] in text for expected in TEXTS[1:18:3])


def test_a_document_gets_one_bos(build, tiny, tmp_path):
    data = corpus.write_jsonl(tmp_path / "data.jsonl", ["<s>" + TEXTS[0]])
    assert stream(probe(build, tiny, data, 500).json["training"]) == document(TEXTS[0])


def test_a_copy_of_a_huge_document_never_leaks(build, tiny, tmp_path):
    huge = corpus.text_of_length(64 * 20)
    other = corpus.write_jsonl(tmp_path / "other.jsonl", [huge])
    data = corpus.write_jsonl(tmp_path / "data.jsonl", [TEXTS[0], huge])
    made = probe(build, tiny, data, 64, f"eval_data={other}").json
    assert stream(made["training"]) == document(TEXTS[0])
    once = probe(build, tiny, data, 64).json
    assert probe(build, tiny, corpus.write_jsonl(data, [TEXTS[0], huge, huge]), 64).json == once


def test_every_sixteenth_record_is_held_out_with_its_copies(build, tiny, tmp_path):
    # The 32nd is a copy of one that training has had, so the turn passes to the 33rd.
    texts = [*TEXTS[:31], TEXTS[0], *TEXTS[31:40], TEXTS[15], TEXTS[31]]
    outcome = probe(build, tiny, corpus.write_jsonl(tmp_path / "data.jsonl", texts), 500)
    held = [TEXTS[15], TEXTS[31]]
    assert stream(outcome.json["held_out"]) == joined(held)
    assert stream(outcome.json["training"]) == joined(text for text in texts if text not in held)
    assert "43 records read, 2 held out, 2 dropped as copies" in outcome.stderr


def test_one_huge_document(build, tiny, tmp_path):
    text = corpus.text_of_length(64 * 40 - 2)
    made = probe(build, tiny, corpus.write_jsonl(tmp_path / "data.jsonl", [text]), 64).json
    rows = [document(text)[start : start + 64] for start in range(0, 64 * 40, 64)]
    assert sequences(made["held_out"]) == [rows[15], rows[31]]
    assert sequences(made["training"]) == rows[:15] + rows[16:31] + rows[32:]


def test_too_little_to_hold_out(build, tiny, tmp_path):
    outcome = probe(build, tiny, corpus.write_jsonl(tmp_path / "data.jsonl", TEXTS[:5]), 64)
    assert outcome.json["held_out"] == []
    assert "--eval-data" in outcome.warnings


def test_held_out_rows_from_their_own_file(build, tiny, tmp_path):
    data = corpus.write_jsonl(tmp_path / "data.jsonl", TEXTS[:40])
    other = corpus.write_jsonl(tmp_path / "other.jsonl", [TEXTS[3], *TEXTS[100:]])
    made = probe(build, tiny, data, 256, f"eval_data={other}", "eval_samples=2").json
    assert stream(made["held_out"]) == joined([TEXTS[3], *TEXTS[100:]])[:512]
    assert stream(made["training"]) == joined(TEXTS[:3] + TEXTS[4:40])


def test_chats_stay_whole_and_fill_their_rows(build, chat_model, tmp_path):
    data = write_rows(tmp_path / "data.jsonl", [{"prompt": "a", "completion": t} for t in TEXTS])
    rows = probe(build, chat_model, data, 512, "no_eval").json["training"]
    expected = [chat["ids"] for chat in chats.learned(build, chat_model, data)]
    assert sorted(sequences(rows)) == sorted(expected)
    assert max(lengths(rows)) <= 512
    assert sum(lengths(rows)) > 0.9 * 512 * len(rows)


def test_long_chats_are_cut_or_dropped_and_counted(build, chat_model, tmp_path):
    long = corpus.text_of_length(200)
    turns = [[user("a"), assistant(long)], [user(long), assistant("b")], [user("alone")], []]
    data = write_rows(tmp_path / "data.jsonl", [{"messages": messages} for messages in turns])
    whole = chats.learned(build, chat_model, data)[0]
    outcome = probe(build, chat_model, data, 100, "no_eval")
    assert outcome.json["training"] == [[{key: values[:100] for key, values in whole.items()}]]
    assert (
        "4 records read, 1 cut short, 1 dropped as no answer begins within a row, "
        "2 dropped with nothing to learn"
    ) in outcome.warnings


@pytest.mark.parametrize(
    ("rows", "words"),
    [
        ([], "holds no text"),
        ([{"text": ""}, {"messages": [user("alone")]}], "nothing to learn"),
        ([{"prompt": TEXTS[0] * 9, "completion": "late"}], "--seq-length"),
    ],
)
def test_nothing_to_learn(rows, words, build, chat_model, tmp_path):
    outcome = probe(build, chat_model, write_rows(tmp_path / "data.jsonl", rows), 64)
    assert outcome.status == 1
    assert words in outcome.stderr


def test_written_rows_are_full_and_follow_the_seed(build, tiny):
    few = probe(build, tiny, "-", 32).json
    many = probe(build, tiny, "-", 32, "samples=90").json
    assert lengths(few["training"]) == [32] * 4
    assert lengths(few["held_out"]) == [32] * 8
    assert (many["training"][:4], many["held_out"]) == (few["training"], few["held_out"])
    assert len({json.dumps(row) for row in many["training"] + many["held_out"]}) == 98
    assert probe(build, tiny, "-", 32, "seed=1").json["training"] != few["training"]


def test_written_rows_follow_those_of_a_file(build, tiny, documents):
    plain = probe(build, tiny, documents, 32, "samples=5").json
    more = probe(build, tiny, documents, 32, "samples=5", "teacher_tokens=100").json
    written = probe(build, tiny, "-", 32, "teacher_tokens=100").json["training"]
    assert len(written) == 4
    assert more == {"training": plain["training"] + written, "held_out": plain["held_out"]}


def test_a_chat_model_writes_chats_too(build, chat_model):
    rows = probe(build, chat_model, "-", 160, "samples=16", "no_eval").json["training"]
    written = [s for row in rows for s in row if 0 in s["targets"][1:]]
    assert 3 <= len(written) < len(rows)
    for chat in written:
        start = chat["targets"].index(1)
        prompt = corpus.tokenizer().decode(chat["ids"][:start], skip_special_tokens=False)
        assert prompt.startswith("<s><|im_start|>user\n")
        assert prompt.endswith("</s>\n<|im_start|>assistant\n")
        assert all(chat["targets"][start:])
    assert len({tuple(chat["ids"][: chat["targets"].index(1)]) for chat in written}) == len(written)


def test_ids_from_a_teachers_padding_are_left_out(build, tmp_path):
    padded = models.write(tmp_path / "padded", vocab_size=corpus.VOCABULARY + 16)
    assert max(stream(probe(build, padded, "-", 32).json["training"])) < corpus.VOCABULARY


def test_writing_resumes(build, tiny, tmp_path):
    def write():
        return probe(build, tiny, "-", 32, "samples=90", f"folder={tmp_path}").json

    unbroken = write()
    kept, damaged, *_, unfinished = sorted(tmp_path.glob("written-training-*"))
    contents = {path: path.read_bytes() for path in tmp_path.iterdir()}
    inode = kept.stat().st_ino
    damaged.write_bytes(contents[damaged][:-4] + b"\7\0\0\0")
    unfinished.rename(f"{unfinished}.new")
    assert write() == unbroken == probe(build, tiny, "-", 32, "samples=90").json
    assert kept.stat().st_ino == inode
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == contents
