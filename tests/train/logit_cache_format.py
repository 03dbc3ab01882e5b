"""The logit cache's files, read and written from docs/logit-cache.md alone."""

import ctypes
import ctypes.util
import itertools
import json
import struct

import numpy
from xxhash import xxh3_64_hexdigest, xxh3_64_intdigest

MANIFEST = "logit_cache.json"
COLUMNS = ["rows", "lengths", "tokens", "targets", "counts", "tails", "ids", "weights"]

ZSTD = ctypes.CDLL(ctypes.util.find_library("zstd"))
for name in "findFrameCompressedSize", "getFrameContentSize", "decompress", "compress":
    getattr(ZSTD, f"ZSTD_{name}").restype = ctypes.c_size_t


def split_blocks(data):
    while data:
        end = 16 + struct.unpack_from("<Q", data, 8)[0]
        yield data[:end]
        data = data[end:]


def decode_block(block):
    assert struct.unpack_from("<Q", block)[0] == xxh3_64_intdigest(block[8:])
    frames, columns = block[16:], {}
    for name in COLUMNS:
        size = ctypes.c_size_t(
            ZSTD.ZSTD_findFrameCompressedSize(frames, ctypes.c_size_t(len(frames)))
        )
        planes = ctypes.create_string_buffer(ZSTD.ZSTD_getFrameContentSize(frames, size))
        assert ZSTD.ZSTD_decompress(planes, ctypes.c_size_t(len(planes)), frames, size) == len(
            planes
        )
        values = numpy.frombuffer(planes.raw, "u1").reshape(4, -1).T.copy()
        columns[name] = values.view("<u4")[:, 0].tolist()
        frames = frames[size.value :]
    assert not frames
    return columns


def encode_block(columns):
    frames = b""
    for name in COLUMNS:
        planes = numpy.array(columns[name], "<u4").view("u1").reshape(-1, 4).T.tobytes()
        frame = ctypes.create_string_buffer(len(planes) + 4096)
        sizes = [ctypes.c_size_t(len(buffer)) for buffer in (frame, planes)]
        size = ZSTD.ZSTD_compress(frame, sizes[0], planes, sizes[1], 1)
        frames += frame.raw[:size]
    body = struct.pack("<Q", len(frames)) + frames
    return struct.pack("<Q", xxh3_64_intdigest(body)) + body


def shard_checksum(data):
    checksum = 0
    for block in split_blocks(data):
        checksum = xxh3_64_intdigest(block[:8], checksum)
    return f"{checksum:016x}"


def write_manifest(folder, manifest):
    text = json.dumps(manifest)
    (folder / MANIFEST).write_text(text)
    (folder / "logit_cache.xxh3").write_text(xxh3_64_hexdigest(text.encode()) + "\n")


def cut(values, sizes):
    items = iter(values)
    return [list(itertools.islice(items, size)) for size in sizes]


def read_as_documented(folder):
    """The rows of both parts, and (ids, probabilities, tail) for each of their targets."""
    text = (folder / MANIFEST).read_bytes()
    assert (folder / "logit_cache.xxh3").read_text() == xxh3_64_hexdigest(text) + "\n"
    manifest = json.loads(text)
    parts, distributions = {"training": [], "held_out": []}, []
    for number, shard in enumerate(manifest["shards"]):
        data = (folder / f"shard-{number:05}.bin").read_bytes()
        assert (len(data), shard_checksum(data)) == (shard["bytes"], shard["checksum"])
        for block in map(decode_block, split_blocks(data)):
            texts = (cut(block[name], block["lengths"]) for name in ("tokens", "targets"))
            sequences = map(list, zip(*texts, strict=True))
            parts["held_out" if shard["held_out"] else "training"] += cut(sequences, block["rows"])
            entries = (cut(block[name], block["counts"]) for name in ("ids", "weights"))
            for ids, weights, code in zip(*entries, block["tails"], strict=True):
                shares = numpy.array(weights, float)
                if not manifest["job"]["draws"]:
                    shares = numpy.exp(-shares.cumsum() / 1024)
                tail = numpy.exp(-(code - 1) / 1024) if code else 0
                total = shares.sum() + tail
                distributions.append((ids, shares / total, tail / total))
    return parts, distributions
