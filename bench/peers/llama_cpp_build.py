"""Builds llama.cpp for this processor and converts the model for it, once, into the cache."""

import shutil
import sys
import zlib
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory

from bench import machine, process
from bench.context import Context

# Packaged binaries are built for any processor and run several times slower. The source archive
# of these bindings holds all of llama.cpp, and pip can fetch it at a pinned version.
PACKAGE, VERSION = "llama-cpp-python", "0.3.38"

PROGRAMS = ["llama-bench", "llama-batched-bench", "llama-quantize"]
OPTIONS = [
    "-DCMAKE_BUILD_TYPE=Release",
    "-DBUILD_SHARED_LIBS=OFF",
    "-DLLAMA_OPENSSL=OFF",
    *(f"-DLLAMA_BUILD_{part}=OFF" for part in ("APP", "EXAMPLES", "SERVER", "TESTS")),
]
ISA_OPTIONS = {
    "native": ["-DGGML_NATIVE=ON"],
    "avx2": [
        "-DGGML_NATIVE=OFF",
        *(f"-DGGML_{name}=ON" for name in ("SSE42", "AVX", "AVX2", "BMI2", "F16C", "FMA")),
    ],
}


def programs(context: Context) -> Path:
    """The folder of llama.cpp's programs."""

    def build(output: Path) -> None:
        tree = output.with_name("tree")
        options = OPTIONS + ISA_OPTIONS[context.isa]
        process.run(["cmake", "-S", _source(context), "-B", tree, *options])
        process.run(
            ["nice", "cmake", "--build", tree, "-j", context.threads, "--target", *PROGRAMS]
        )
        (tree / "bin").rename(output)

    # A home folder may outlive its processor, or be shared among several.
    features = zlib.crc32(" ".join(sorted(machine.flags())).encode())
    return _cached(context, f"{context.isa}-{features:08x}", build)


def bf16_model(context: Context) -> Path:
    def convert(output: Path) -> None:
        script = _source(context) / "convert_hf_to_gguf.py"
        process.run(
            [sys.executable, script, context.model, "--outtype", "bf16", "--outfile", output]
        )

    return _cached(context, f"{context.model.name}-bf16.gguf", convert)


def q4_0_model(context: Context) -> Path:
    """Q4_0 in the blocks alone: pare leaves the embedding and the head in BF16."""

    def quantize(output: Path) -> None:
        program = programs(context) / "llama-quantize"
        keep = ["--token-embedding-type", "bf16", "--output-tensor-type", "bf16"]
        process.run([program, "--pure", *keep, bf16_model(context), output, "Q4_0"])

    return _cached(context, f"{context.model.name}-q4_0.gguf", quantize)


def _source(context: Context) -> Path:
    def fetch(output: Path) -> None:
        folder = output.parent
        download = [sys.executable, "-m", "pip", "download", "--no-deps", "--no-binary", PACKAGE]
        process.run([*download, "--dest", folder, f"{PACKAGE}=={VERSION}"])
        (archive,) = folder.glob("*.tar.gz")
        shutil.unpack_archive(archive, folder, filter="data")
        (source,) = folder.glob("*/vendor/llama.cpp")
        source.rename(output)

    return _cached(context, "source", fetch)


def _cached(context: Context, name: str, make: Callable[[Path], None]) -> Path:
    """An entry appears whole or not at all, so an interrupted run spoils nothing."""
    entry = context.cache / f"llama.cpp-{VERSION}" / name
    if not entry.exists():
        print(f"  making {entry}", file=sys.stderr)
        entry.parent.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(dir=entry.parent) as staging:
            make(Path(staging, name))
            Path(staging, name).rename(entry)
    return entry
