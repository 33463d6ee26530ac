"""The levels of processor that have a cache, and how a process takes one."""

import os
import platform
import shutil
import tempfile
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

_AVX2 = "avx avx2 bmi bmi2 cmov cx16 f16c fma lzcnt movbe popcnt sse3 sse4.1 sse4.2 ssse3"
_AVX512 = f"{_AVX2} avx512f avx512bw avx512cd avx512dq avx512vl avx512vnni"
# The best comes first. Each has vector code of its own in the CPU kernel.
LEVELS = {
    "x86_64": {
        "avx512-vbmi2": f"{_AVX512} avx512vbmi avx512vbmi2 avx512bitalg avx512vpopcntdq",
        "avx512-vnni": _AVX512,
        "avx-vnni": f"{_AVX2} avxvnni",
        "avx2": _AVX2,
    },
    "aarch64": {"neon-dot": "neon fp-armv8 crc lse dotprod"},
}.get(platform.machine(), {})


def numba_settings(level: str, cache: Path) -> dict[str, str]:
    return {
        "NUMBA_CPU_NAME": "generic",
        "NUMBA_CPU_FEATURES": ",".join(f"+{feature}" for feature in LEVELS[level].split()),
        "NUMBA_CACHE_DIR": str(cache),
    }


def best_level(features: Collection[str]) -> str | None:
    return next((level for level, needs in LEVELS.items() if set(needs.split()) <= set(features)), None)


def use(folder: Path) -> None:
    """Call it before Numba is imported. A processor below every level compiles for itself."""
    from llvmlite.binding import get_host_cpu_features

    level = best_level([name for name, is_present in get_host_cpu_features().items() if is_present])
    if level is None or "NUMBA_CPU_NAME" in os.environ:
        return
    cache = Path.home() / ".cache" / "mirach" / level
    if not cache.exists():
        cache.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=cache.parent) as draft:
            whole = shutil.copytree(folder / level, Path(draft, level))
            with suppress(OSError):  # another process was quicker
                whole.rename(cache)
    os.environ.update(numba_settings(level, cache))
