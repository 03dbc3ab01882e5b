"""Input scales against hooks in PyTorch.

pare shuffles documents by its own generator, so the data here give the same rows in any order.
"""

import json
import re

import pytest
import torch

from reference import checkpoint, corpus, models

LENGTH = 64
LARGEST = {"nvfp4": 6 * 448, "fp8": 448}


def input_scales(folder):
    tensors = checkpoint.read_tensors(folder)
    return {module: float(tensors[f"{module}.input_scale"]) for module in models.linears()}


@pytest.fixture
def assert_calibrates_on(quantize, tiny, tmp_path):
    def check(rows, texts, qformat="nvfp4", **options):
        data = corpus.write_jsonl(tmp_path / "data.jsonl", texts)
        options = {"calib_data": data, "calib_size": len(rows), "no_verify": True} | options
        outcome = quantize(tiny, tmp_path / "out", qformat=qformat, json=True, **options)
        counts = outcome.json["calibration"]
        assert (counts["rows"], counts["tokens"]) == (len(rows), sum(map(len, rows)))
        maxima = models.input_maxima(models.load(tiny), rows)
        expected = {module: amax / LARGEST[qformat] for module, amax in maxima.items()}
        assert input_scales(tmp_path / "out") == pytest.approx(expected, rel=1e-4)
        return outcome

    return check


@pytest.mark.parametrize("qformat", LARGEST)
def test_a_long_document_is_cut_into_rows(qformat, assert_calibrates_on):
    text = corpus.text_of_length(20 * LENGTH)
    rows = [corpus.encode(text)[i * LENGTH : (i + 1) * LENGTH] for i in range(5)]
    assert assert_calibrates_on(rows, [text], qformat).warnings == ""


def test_packed_documents_end_with_eos_and_have_no_bos(assert_calibrates_on):
    texts = [corpus.text_of_length(LENGTH - 1, seed) for seed in range(6)]
    assert_calibrates_on([[*corpus.encode(text), corpus.EOS] for text in texts], texts)


@pytest.mark.parametrize("batch", [1, 3, 64])
def test_one_document_a_row_never_counts_padding(batch, assert_calibrates_on):
    texts = [corpus.text_of_length(length, seed=length) for length in (1, 2, 3, 9, 30, 63, 200)]
    rows = [corpus.encode(text, special_tokens=True)[:LENGTH] for text in texts]
    assert_calibrates_on(rows, texts, no_pack=True, calib_batch_size=batch)


def test_short_data_are_used_once_with_a_warning(assert_calibrates_on):
    text = corpus.text_of_length(LENGTH + 10)
    stream = [*corpus.encode(text), corpus.EOS]
    outcome = assert_calibrates_on([stream[:LENGTH], stream[LENGTH:]], [text], calib_size=50)
    assert re.search(r"\b(50|3,?200)\b", outcome.warnings)
    assert re.search(rf"\b{len(stream)}\b", outcome.stderr)


def test_short_data_still_leave_something_to_verify_on(quantize, tiny, tmp_path):
    data = corpus.write_jsonl(tmp_path / "data.jsonl", corpus.texts(2))
    assert quantize(tiny, tmp_path / "out", calib_data=data, json=True).json["kl"] > 0


@pytest.mark.parametrize("qformat", LARGEST)
def test_fused_layers_share_their_input_scale(qformat, quantized):
    scales = input_scales(quantized(qformat))
    for group in models.fused_groups():
        assert len({scales[module] for module in group}) == 1


@pytest.mark.parametrize("source", ["packed", "unpacked", "its own text"])
@pytest.mark.slow
def test_batch_size_changes_nothing(source, quantize, tiny, tmp_path):
    options = {"packed": {}, "unpacked": {"no_pack": True}, "its own text": {"calib_data": None}}
    scales = []
    for batch in 1, 3, 8:
        output = tmp_path / str(batch)
        quantize(tiny, output, calib_batch_size=batch, **options[source]).succeeded()
        scales.append(input_scales(output))
    assert scales[1:] == [pytest.approx(scales[0], rel=1e-5)] * 2


def test_verifying_changes_nothing(quantize, quantized, tiny, tmp_path):
    assert quantize(tiny, tmp_path / "out", no_verify=True, json=True).json.get("kl") is None
    assert input_scales(tmp_path / "out") == input_scales(quantized("nvfp4"))


@pytest.mark.parametrize("options", [{}, {"calib_data": None}], ids=["data", "its own text"])
def test_the_seed_decides_the_rows(options, quantize, tiny, tmp_path):
    for name, seed in ("first", 1), ("again", 1), ("other", 2):
        quantize(tiny, tmp_path / name, seed=seed, **options).succeeded()
    assert checkpoint.contents(tmp_path / "first") == checkpoint.contents(tmp_path / "again")
    assert input_scales(tmp_path / "first") != input_scales(tmp_path / "other")


def test_the_model_writes_its_own_text(quantize, quantized, tiny, tmp_path):
    counts = quantize(tiny, tmp_path / "out", calib_data=None, json=True).json["calibration"]
    assert (counts["rows"], counts["tokens"]) == (8, 8 * LENGTH)
    from_data = input_scales(quantized("nvfp4"))
    for module, scale in input_scales(tmp_path / "out").items():
        assert 1 / 3 < scale / from_data[module] < 3, module


@pytest.mark.parametrize("value", [3e38, torch.nan])
def test_an_activation_that_is_not_finite(value, quantize, tiny, tmp_path):
    source = checkpoint.copy(tiny, tmp_path)
    with checkpoint.editing_tensors(source) as tensors:
        tensors["model.layers.1.post_attention_layernorm.weight"][5] = value
    quantize(source, tmp_path / "out").failed("model.layers.1.")
    assert list(tmp_path.iterdir()) == [source]


def write_pairs(path, question_seed, answer_tokens=30):
    """The questions differ with the seed, and neither their lengths nor the answers do."""
    pairs = [
        {
            "prompt": corpus.text_of_length(12, question_seed + i) + "\n",
            "completion": corpus.text_of_length(answer_tokens, i),
        }
        for i in range(12)
    ]
    path.write_text("".join(json.dumps(pair) + "\n" for pair in pairs))
    return path


def test_questions_can_be_left_out_of_the_fit(quantize, uneven, tmp_path):
    """The first layer's input depends on nothing but the token."""

    def codes(seed, algorithm, masked):
        data = write_pairs(tmp_path / "pairs.jsonl", seed)
        options = {"algorithm": algorithm, "calib_data": data, "calib_answers_only": masked}
        options |= {"qformat": "w4a16_nvfp4", "no_pack": True, "no_verify": True}
        quantize(uneven, tmp_path / "out", overwrite=True, **options).succeeded()
        return checkpoint.read_tensors(tmp_path / "out")["model.layers.0.self_attn.q_proj.weight"]

    assert codes(100, "gptq", True).equal(codes(200, "gptq", True))
    assert not codes(100, "gptq", False).equal(codes(200, "gptq", False))
    assert not codes(100, "gptq+fisher", True).equal(codes(100, "gptq+fisher", False))


def test_a_separator_is_no_answer(quantize, tiny, tmp_path):
    source, data = checkpoint.copy(tiny, tmp_path), tmp_path / "questions.jsonl"
    (source / "chat_template.jinja").write_text("{% for m in messages %}{{m.content}}{% endfor %}")
    chats = [{"messages": [{"role": "user", "content": text}]} for text in corpus.texts(40)]
    data.write_text("".join(json.dumps(chat) + "\n" for chat in chats))
    options = {"algorithm": "gptq", "calib_answers_only": True}
    quantize(source, tmp_path / "out", calib_data=data, **options).failed("no answer")


def test_answers_only_needs_answers(quantize, tiny, tmp_path):
    options = {"algorithm": "gptq", "calib_answers_only": True, "no_pack": True, "seq_length": 4}
    quantize(tiny, tmp_path / "out", calib_data=None, **options).misused("calib-data")
    data = write_pairs(tmp_path / "pairs.jsonl", 0)
    quantize(tiny, tmp_path / "out", calib_data=data, **options).failed("no answer")
