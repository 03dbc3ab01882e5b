"""Reads and alters GGUF files, with llama.cpp's own Python package."""

import contextlib
from dataclasses import dataclass

import gguf
import numpy
import torch

FILE = "model.gguf"
Type = gguf.GGMLQuantizationType
Kind = gguf.GGUFValueType


@dataclass
class Contents:
    keys: dict
    kinds: dict  # of each key, and of its elements if it is an array
    tensors: dict  # of (type, array); blocks are rows of bytes

    def set(self, key, value, *kinds):
        self.keys[key], self.kinds[key] = value, kinds

    def types(self, ending=".weight"):
        return {
            name: kind.name for name, (kind, _) in self.tensors.items() if name.endswith(ending)
        }


def read(path):
    reader = gguf.GGUFReader(path / FILE if path.is_dir() else path)
    fields = {name: field for name, field in reader.fields.items() if not name.startswith("GGUF.")}
    return Contents(
        {name: field.contents() for name, field in fields.items()},
        {name: field.types for name, field in fields.items()},
        {tensor.name: (tensor.tensor_type, numpy.array(tensor.data)) for tensor in reader.tensors},
    )


def write(path, contents):
    writer = gguf.GGUFWriter(path, contents.keys["general.architecture"])
    for key, value in contents.keys.items():
        if key == "general.alignment":
            writer.add_custom_alignment(value)
        elif key != "general.architecture":
            writer.add_key_value(key, value, *contents.kinds[key])
    for name, (kind, array) in contents.tensors.items():
        writer.add_tensor(name, array, raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


@contextlib.contextmanager
def editing(source, output):
    contents = read(source)
    yield contents
    write(output, contents)


def decode(path, names):
    """The tensors that Hugging Face gives these names, in F32 and in its order of rows."""
    contents = read(path)
    architecture = contents.keys["general.architecture"]
    number = next(key for key, name in gguf.MODEL_ARCH_NAMES.items() if name == architecture)
    spelling = gguf.get_tensor_name_map(number, contents.keys[f"{architecture}.block_count"])
    decoded = {}
    for name in names:
        module, part = name.rsplit(".", 1)
        stem = spelling.get_name(module)
        kind, array = contents.tensors[f"{stem}.{part}"]
        values = torch.from_numpy(gguf.dequantize(array, kind).copy())
        if part == "weight" and f"{stem}.scale" in contents.tensors:
            values *= float(contents.tensors[f"{stem}.scale"][1][0])
        if architecture == "llama" and stem.endswith(("attn_q", "attn_k")):
            half = contents.keys["llama.rope.dimension_count"] // 2
            values = values.unflatten(0, (-1, half, 2)).transpose(1, 2).flatten(0, 2)
        decoded[name] = values
    return decoded
