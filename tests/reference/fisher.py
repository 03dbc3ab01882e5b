"""The Fisher information's diagonals, for each layer's outputs and each group's inputs."""

from collections import defaultdict

import torch

from reference import checkpoint, models

PARE_DRAWS = 16  # it takes their mean, whose square is smaller by as much
REPEATS = 8


def read(path, model, tokens):
    """From pare's fisher.bin."""
    tensors, config = checkpoint.read_tensors(model), checkpoint.read_json(model / "config.json")
    rest, found = torch.frombuffer(bytearray(path.read_bytes()), dtype=torch.float32), {}
    for group in models.fused_groups(config["num_hidden_layers"]):
        for module in group:
            rows, columns = tensors[f"{module}.weight"].shape
            is_square = rows <= 2 * config["hidden_size"]
            part, rest = rest.tensor_split([rows * rows if is_square else rows])
            found[module, "outputs"] = part.view(rows, rows).diagonal() if is_square else part
            if module == group[0]:
                found[module, "inputs"], rest = rest[2 * tokens :].tensor_split([columns])
    assert not len(rest)
    return found


def measure(model, rows):
    """By autograd. Each token counts by the squared norm of the layer's input."""
    network, ends, sums = models.load(model), {}, defaultdict(float)
    groups = models.fused_groups(network.config.num_hidden_layers)
    for module in (module for group in groups for module in group):
        network.get_submodule(module).register_forward_hook(
            lambda _, inputs, output, module=module: ends.update({module: (inputs[0], output)})
        )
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
