"""GRPO on two-digit addition, as recipes/grpo_sums.yaml runs it."""

from pathlib import Path

from bench import process
from bench.context import Context

RECIPES = Path(__file__).parent.parent / "recipes"
PROMPTS, GROUP, TOKENS = 4, 8, 24


def write(context: Context) -> Path:
    """The folder has train.jsonl and unseen.jsonl."""
    process.run([RECIPES / "sums.sh", context.scratch / "sums"])
    return context.scratch / "sums"
