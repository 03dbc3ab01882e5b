import pytest
from text.styles import Pair


@pytest.fixture
def pair(build, tmp_path):
    """Gives the two readings of a tokenizer.json's contents."""
    return lambda file: Pair(build, tmp_path, file)
