"""Fixtures that every Python test may use."""

import os
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parent.parent
SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"


@pytest.fixture(scope="session")
def build():
    """The folder of the binaries under test."""
    return Path(os.environ.get("PARE_BUILD", ROOT / "build")).resolve()


@pytest.fixture(scope="session")
def corpora():
    folder = os.environ.get("PARE_TEST_DATA")
    if not folder:
        pytest.skip("PARE_TEST_DATA does not name the folder of real corpora")
    return Path(folder).resolve()


@pytest.fixture(scope="session")
def smollm():
    """The real model's folder, fetched by Hugging Face's own client."""
    from huggingface_hub import snapshot_download

    return Path(snapshot_download(SMOLLM, allow_patterns=["*.json", "*.txt", "model.safetensors"]))
