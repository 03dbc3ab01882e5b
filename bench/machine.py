"""What the processor can do, and the environment that gives every side the same share of it."""

import ctypes
import os
import platform
from pathlib import Path

ISA_CAPS = {
    "native": {},
    "avx2": {
        "PARE_CPU": "avx2",
        "ATEN_CPU_CAPABILITY": "avx2",
        "ONEDNN_MAX_CPU_ISA": "AVX2",
        "MKL_ENABLE_INSTRUCTIONS": "AVX2",
        "OPENBLAS_CORETYPE": "Haswell",
    },
}
THREAD_COUNTS = ["OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS", "RAYON_NUM_THREADS"]


def _cpuinfo(*keys: str) -> str:
    for line in Path("/proc/cpuinfo").read_text().splitlines():
        key, _, value = line.partition(":")
        if key.strip() in keys:
            return value.strip()
    return ""


def processor() -> str:
    name = _cpuinfo("model name") or platform.machine()
    # A virtual machine often gives only the brand; the numbers tell the generation.
    family = _cpuinfo("cpu family")
    return f"{name} (family {family}, model {_cpuinfo('model')})" if family else name


def flags() -> set[str]:
    return set(_cpuinfo("flags", "Features").split())


def has_bf16(isa: str) -> bool:
    """Whether BF16 products are native under this cap."""
    return isa == "native" and bool(flags() & {"avx512_bf16", "amx_bf16", "bf16"})


def configure(isa: str, threads: int) -> None:
    """Set up this process and its children. Call it before importing NumPy or PyTorch."""
    # An inherited cap would slow one side alone.
    for name in [*ISA_CAPS["avx2"], "OPENBLAS_L2_SIZE"]:
        os.environ.pop(name, None)
    os.environ.update(ISA_CAPS[isa])
    os.environ.update(dict.fromkeys(THREAD_COUNTS, str(threads)))
    os.environ["TQDM_DISABLE"] = "1"
    _keep_freed_memory()


def _keep_freed_memory() -> None:
    """Spare the Python peers their page faults, as the allocators that PyTorch advises do.

    Left alone, glibc maps every large tensor afresh. pare's processes are not affected.
    """
    if platform.libc_ver()[0] == "glibc":
        m_trim_threshold, m_mmap_max = -1, -4
        libc = ctypes.CDLL(None)
        libc.mallopt(m_mmap_max, 0)
        libc.mallopt(m_trim_threshold, 2**31 - 1)
