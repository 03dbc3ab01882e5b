"""Minitron's importance scores and masks, on transformers' models."""

import collections
import copy

import torch

from reference import checkpoint, models


def statistic(rows):
    """From a [token, channel] tensor for each row."""
    return torch.stack([row.double().abs().mean(0) for row in rows]).norm(dim=0)


def scores(network, rows):
    """Named as in pare/importance."""
    network, seen = copy.deepcopy(network), collections.defaultdict(list)
    layers = network.model.layers
    for i, layer in enumerate(layers):
        for norm in layer.input_layernorm, layer.post_attention_layernorm:
            norm.register_forward_hook(lambda norm, _, output: seen[norm].append(output[0]))
        for name, writer in ("self_attn", layer.self_attn.o_proj), ("mlp", layer.mlp.down_proj):
            key = f"model.layers.{i}.{name}.scores"
            writer.register_forward_pre_hook(
                lambda _, inputs, key=key: seen[key].append(inputs[0][0])
            )
        layer.register_forward_hook(
            lambda layer, inputs, output: seen[layer].append(
                1 - torch.cosine_similarity(inputs[0].double(), output.double(), dim=-1).mean()
            )
        )
    models.logits(network, rows)
    distances = torch.stack([sum(seen.pop(layer)) for layer in layers])
    result = {key: statistic(seen.pop(key)) for key in list(seen) if isinstance(key, str)}
    hidden = sum(map(statistic, seen.values()))
    return result | {"hidden.scores": hidden, "layers.scores": distances}


def importance(folder):
    return checkpoint.read_tensors(folder / "pare" / "importance")


def masked(network, kept):
    """Of the same size, with zeros for what `kept`, a pruned model's importance, leaves out.

    A masked norm still divides by the old number of channels, so its gains and epsilon change.
    """
    network = copy.deepcopy(network)
    width = network.config.hidden_size
    stream = _mask(kept.get("hidden.kept", torch.arange(width)), width)
    share = float(stream.mean())
    for name, module in network.named_modules():
        if name.endswith(("layernorm", "model.norm")):
            module.weight *= share**0.5
            module.variance_epsilon *= share
        if name.endswith(("o_proj", "down_proj")):
            channels = kept.get(name.rsplit(".", 1)[0] + ".kept")
            outputs = stream * (channels is not None)
            module.weight *= outputs[:, None]
            if channels is not None:
                module.weight *= _mask(channels, module.in_features)
            if module.bias is not None:
                module.bias *= outputs
    network.model.embed_tokens.weight *= stream
    return network


def _mask(places, size):
    return torch.zeros(size).index_fill(0, places.long(), 1)
