"""Fixtures of the training tests. The models are F32, so that outputs show updates exactly."""

import functools

import pytest


@pytest.fixture(scope="session")
def short_documents(tmp_path_factory):
    from reference import corpus

    return corpus.write_jsonl(tmp_path_factory.mktemp("data") / "short.jsonl", corpus.texts(30))


@pytest.fixture(scope="session")
def chats(tmp_path_factory):
    from reference import trainer

    return trainer.write_chats(tmp_path_factory.mktemp("data") / "chats.jsonl", 24)


@pytest.fixture
def train(pare, short_documents, tmp_path):
    from reference.trainer import Trainer

    return Trainer(pare, tmp_path, short_documents)


@pytest.fixture
def new_model(tmp_path_factory):
    """Takes the keywords of models.write."""
    return functools.partial(_write, tmp_path_factory)


@pytest.fixture(scope="session")
def dense(tmp_path_factory):
    return _write(tmp_path_factory, family="qwen2")


@pytest.fixture(scope="session")
def other(tmp_path_factory):
    """A teacher of another family and size."""
    return _write(tmp_path_factory, hidden_size=48, num_hidden_layers=3)


@pytest.fixture(scope="session")
def student(quantize, dense, tmp_path_factory):
    """Gives the folder of `dense` as pare quantizes it to a format."""

    @functools.cache
    def folder(qformat):
        output = tmp_path_factory.mktemp("students") / qformat
        quantize(dense, output, qformat=qformat).succeeded()
        return output

    return folder


def _write(factory, **settings):
    import torch

    from reference import models, trainer

    settings = {"dtypes": [torch.float32]} | settings
    folder = models.write(factory.mktemp("models") / "model", **settings)
    (folder / "chat_template.jinja").write_text(trainer.TEMPLATE)
    return folder
