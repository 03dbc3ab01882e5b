"""Whether the refit's lead outlasts distillation."""

from collections.abc import Iterator

from bench import pare
from bench.context import ROW_TOKENS, Context
from bench.pruning import MLP, PLAIN, Pruner
from bench.report import Row

ROWS = 980  # 501,760 tokens
POINTS = 10


def measure(context: Context) -> Iterator[Row]:
    pruner = Pruner(context)
    curves, kl = {}, {}
    for name, options in ("mlp-default", ["--effort", "default"]), ("mlp-plain", ["--no-refit"]):
        output = context.kept / f"distilled-{name}"
        reply = pare.run(
            context,
            *("train", pruner.pruned(name, *MLP, *options), "-o", output),
            *("--teacher", context.model, "--data", context.c4, "--seq-length", ROW_TOKENS),
            *("--batch-size", 1, "--steps", ROWS, "--eval-every", ROWS // POINTS),
        )
        curves[name], kl[name] = reply["held_out"], pruner.kl(output)
    for ours, plain in zip(curves["mlp-default"], curves["mlp-plain"], strict=True):
        name = f"held-out C4, after {ours['step'] * ROW_TOKENS:,} tokens"
        yield Row(name, "KL", ours["kl"], plain["kl"], PLAIN)
    yield Row("WikiText-2, at the end", "KL", kl["mlp-default"], kl["mlp-plain"], PLAIN, at_most=1)
