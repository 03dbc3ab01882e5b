"""How results are compared and models scored."""

import math

import torch

from reference import models


def relative_error(actual, expected):
    """The worst row's largest error over its largest value. NaN fails every bound."""
    assert actual.shape == expected.shape
    errors = (actual.double() - expected.double()).abs().amax(-1)
    return float((errors / expected.abs().amax(-1).clamp(min=1e-30)).max())


def score(network, rows, against=None):
    """The keys of `pare eval --task ppl`, over every token that has a successor."""

    def predictions(of, row):
        return models.logits(of, [row])[:-1].double().log_softmax(-1)

    tokens = sum(len(row) - 1 for row in rows)
    loss = reference_loss = kl = agreed = 0
    for row in rows:
        successors = torch.tensor(row[1:])[:, None]
        ours = predictions(network, row)
        loss -= float(ours.gather(1, successors).sum())
        if against:
            theirs = predictions(against, row)
            reference_loss -= float(theirs.gather(1, successors).sum())
            kl += float((theirs.exp() * (theirs - ours)).sum())
            agreed += int((theirs.argmax(-1) == ours.argmax(-1)).sum())

    result = {"perplexity": math.exp(loss / tokens), "tokens": tokens, "windows": len(rows)}
    if against:
        result["reference_perplexity"] = math.exp(reference_loss / tokens)
        result |= {"kl": kl / tokens, "top1_agreement": agreed / tokens}
    return result
