"""Fixtures of the GRPO tests. The models are F32, so that outputs show updates exactly."""

import json

import pytest

# One token in eight ends a completion, so that their lengths differ.
STOP_IDS = list(range(8, 380, 8))


@pytest.fixture(scope="session")
def questions(tmp_path_factory):
    """The third repeats the first, and one is longer than a chunk of attention's keys."""
    from reference import corpus

    lengths = [7, 70, 7, 1, *range(3, 40)]
    texts = [corpus.text_of_length(length, seed=length) for length in lengths]
    path = tmp_path_factory.mktemp("data") / "questions.jsonl"
    path.write_text("".join(json.dumps({"question": text, "answer": 4}) + "\n" for text in texts))
    return path


@pytest.fixture
def grpo(pare, questions, tmp_path):
    from reference.grpo import Coach

    return Coach(pare, tmp_path, questions)


@pytest.fixture(scope="session")
def new_policy(tmp_path_factory):
    """Takes one of reference.families.CASES, or the keywords of models.write."""
    import torch

    from reference import checkpoint, families, models

    def write(case=None, **settings):
        parent = tmp_path_factory.mktemp("models")
        if case:
            folder = families.write(parent, case)
            (folder / "chat_template.jinja").unlink(missing_ok=True)
        else:
            folder = models.write(parent / "model", **{"dtypes": [torch.float32]} | settings)
        checkpoint.write_json(folder / "generation_config.json", {"eos_token_id": STOP_IDS})
        return folder

    return write


@pytest.fixture(scope="session")
def policy(new_policy):
    window = {"use_sliding_window": True, "sliding_window": 9, "max_window_layers": 1}
    return new_policy(family="qwen2", **window)
