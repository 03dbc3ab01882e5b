"""The Fisher information's diagonals, for each layer's outputs and each group's inputs."""

from collections import defaultdict

import torch

from reference import checkpoint, models

PARE_DRAWS = 16  # it takes their mean, whose square is smaller by as much
REPEATS = 8


def parts(data, model, tokens, has_removals=False):
    """Views of the bytes of pare's fisher.bin."""
    tensors, config = checkpoint.read_tensors(model), checkpoint.read_json(model / "config.json")
    rest, found = torch.frombuffer(data, dtype=torch.float32), {}
    for group in models.fused_groups(config["num_hidden_layers"]):
        for module in group:
            rows, columns = tensors[f"{module}.weight"].shape
            is_square = rows <= 2 * config["hidden_size"]
            part, rest = rest.tensor_split([rows * rows if is_square else rows])
            found[module, "outputs"] = part.view(rows, rows).diagonal() if is_square else part
            if module == group[0]:
                found[module, "inputs"], rest = rest[2 * tokens :].tensor_split([columns])
            if module == group[0] and has_removals:
                part, rest = rest.tensor_split([2 * columns])
                found[module, "removals"] = part.view(2, columns)
    assert not len(rest)
    return found


def watch(model):
    """The network, its groups, and where a forward pass leaves each layer's input and output."""
    network, ends = models.load(model), {}
    groups = models.fused_groups(network.config.num_hidden_layers)
    for module in (module for group in groups for module in group):
        network.get_submodule(module).register_forward_hook(
            lambda _, inputs, output, module=module: ends.update({module: (inputs[0], output)})
        )
    return network, groups, ends


def removal_costs(model, rows):
    """For each row and input of the blocks' last layers."""
    (network, groups, ends), sums = watch(model), defaultdict(float)
    writers = [group[0] for group in groups if len(group) == 1]
    with torch.enable_grad():
        logs = network.requires_grad_()(rows).logits.flatten(0, 1).log_softmax(-1)
        generator = torch.Generator().manual_seed(0)
        for _ in range(REPEATS):
            drawn = torch.multinomial(logs.exp(), PARE_DRAWS, replacement=True, generator=generator)
            watched = [end for module in writers for end in ends[module]]
            loss = -logs.gather(1, drawn).mean(1).sum()
            gradients = torch.autograd.grad(loss, watched, retain_graph=True)
            for module, inner, outer in zip(writers, gradients[::2], gradients[1::2], strict=True):
                inputs = ends[module][0].detach()
                roots = inputs.norm(dim=-1, keepdim=True) * outer.norm(dim=-1, keepdim=True)
                sums[module] += ((inputs * inner).square() / roots).sum(1) / REPEATS
    return sums


def measure(model, rows):
    """By autograd. Each token counts by the squared norm of the layer's input."""
    (network, groups, ends), sums = watch(model), defaultdict(float)
    places = {(module, "outputs"): (module, 1) for group in groups for module in group}
    places |= {(group[0], "inputs"): (group[0], 0) for group in groups}
    with torch.enable_grad():
        logits = network.requires_grad_()(rows).logits.flatten(0, 1)
        generator = torch.Generator().manual_seed(0)
        for _ in range(REPEATS):
            drawn = torch.multinomial(logits.softmax(-1), 1, generator=generator).flatten()
            loss = torch.nn.functional.cross_entropy(logits, drawn, reduction="sum")
            watched = [ends[module][end] for module, end in places.values()]
            gradients = torch.autograd.grad(loss, watched, retain_graph=True)
            for key, gradient in zip(places, gradients, strict=True):
                weights = ends[key[0]][0].detach().square().sum(-1, keepdim=True)
                sums[key] += (weights * gradient.square()).sum((0, 1)) / (REPEATS * PARE_DRAWS)
    return sums
