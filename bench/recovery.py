"""How much of plain NVFP4 rounding's damage training wins back, at its default settings.

The runs are long, so they keep their outputs and go on from there after a kill.
"""

import sys
from collections.abc import Iterator
from dataclasses import dataclass

from bench import pare, process
from bench.context import ROW_TOKENS, Context
from bench.report import Row

OFFLINE_MARGIN = 1.1


@dataclass(frozen=True)
class Recovery:
    context: Context
    name: str
    amount: process.Command  # the flags that say how much text to learn from

    def rows(self, methods: list[str], kl_left: float) -> Iterator[Row]:
        """The target, a share of the starting KL, is for distillation."""
        start = self.context.kept / "nvfp4"
        if not start.exists():
            process.run(pare.quantize_command(self.context, "nvfp4", start, self.context.c4))
        before = pare.score(self.context, start)

        kl = {}
        for method in methods:
            output = self.context.kept / f"{self.name}-{method.replace(' ', '-')}"
            reply = pare.run(self.context, "train", start, "-o", output, *self.flags(method))
            after = pare.score(self.context, output)
            kl[method] = after["kl"]
            print(f"  {method}: KL {before['kl']:.4f} to {after['kl']:.4f}", file=sys.stderr)

            name, against = f"{self.name}, {method}", "before training"
            yield Row(name, "perplexity", after["perplexity"], before["perplexity"], against)
            target = None if method == "QAT" else kl_left
            yield Row(name, "KL", after["kl"], before["kl"], against, at_most=target, details=reply)

        if "offline QAD" not in kl:
            return
        offline, online = kl["offline QAD"], kl["online QAD"]
        name = f"{self.name}, offline QAD"
        yield Row(name, "KL", offline, online, "online QAD", at_most=OFFLINE_MARGIN)

    def flags(self, method: str) -> process.Command:
        data = ["--data", self.context.c4, "--seq-length", ROW_TOKENS, *self.amount]
        if method == "QAT":
            return data
        if method == "online QAD":
            return [*data, "--teacher", self.context.model]
        cache = self.context.kept / f"{self.name}-logits"
        if not cache.exists():
            pare.run(self.context, "logits", self.context.model, "-o", cache, *data)
        return ["--logits", cache]
