"""Reads and alters model folders, with Hugging Face's safetensors library."""

import contextlib
import json
import shutil

import torch
from safetensors.torch import load_file, save_file

WEIGHTS = "model.safetensors"
INDEX = "model.safetensors.index.json"


def read_json(path):
    return json.loads(path.read_text())


def write_json(path, value):
    path.write_text(json.dumps(value, indent=2) + "\n")


def read_tensors(folder):
    files = [WEIGHTS]
    if (folder / INDEX).exists():
        files = set(read_json(folder / INDEX)["weight_map"].values())
    # Cloned, since the library maps the file and a test may go on to overwrite it.
    return {
        name: tensor.clone() for file in files for name, tensor in load_file(folder / file).items()
    }


def write_tensors(folder, tensors):
    save_file(tensors, folder / WEIGHTS, {"format": "pt"})


def shard(folder, files):
    """Deals the single file's tensors out to these files, so that every layer spans several."""
    tensors = read_tensors(folder)
    (folder / WEIGHTS).unlink()
    homes = {name: files[i % len(files)] for i, name in enumerate(sorted(tensors))}
    for file in files:
        part = {name: tensor for name, tensor in tensors.items() if homes[name] == file}
        save_file(part, folder / file, {"format": "pt"})
    write_json(folder / INDEX, {"metadata": {}, "weight_map": homes})
    return folder


def copy(folder, parent, name="model"):
    return shutil.copytree(folder, parent / name)


@contextlib.contextmanager
def editing_json(path):
    value = read_json(path)
    yield value
    write_json(path, value)


@contextlib.contextmanager
def editing_tensors(folder):
    tensors = read_tensors(folder)
    yield tensors
    write_tensors(folder, tensors)


def contents(folder):
    """The bytes of every file below the folder."""
    files = (path for path in folder.rglob("*") if path.is_file())
    return {str(path.relative_to(folder)): path.read_bytes() for path in files}


def quantized_modules(tensors):
    suffix = ".weight_scale"
    return {name.removesuffix(suffix) for name in tensors if name.endswith(suffix)}


def assert_same_bits(actual, expected):
    """Two tables of tensors."""
    assert actual.keys() == expected.keys()
    for name, tensor in expected.items():
        assert (actual[name].dtype, actual[name].shape) == (tensor.dtype, tensor.shape), name
        differing = _bytes(actual[name]) != _bytes(tensor)
        assert int(differing.sum()) == 0, name


def _bytes(tensor):
    return tensor.contiguous().flatten().view(torch.uint8)
