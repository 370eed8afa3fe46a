"""What the kernels need to know about this processor."""

import os
from contextlib import suppress
from dataclasses import dataclass
from functools import cache

import llvmlite.binding as llvm

from yolov3.errors import check_choice


@dataclass(frozen=True)
class Target:
    cpu: str
    features: str = ""
    lanes: int = 4  # 32-bit values in a vector
    registers: int = 16
    multiplies_pairs: bool = False  # x86's pmaddwd: two int16 products summed into each lane
    has_vnni: bool = False  # int16 pairs, or int8 quadruples, multiplied and accumulated by one instruction
    has_spare_adders: bool = False  # vector units that would idle during a matrix product

    @property
    def name(self) -> str:
        width = {16: "AVX-512", 8: "AVX2"}.get(self.lanes, "SSE") if self.multiplies_pairs else "portable"
        return f"{width} VNNI" if self.has_vnni else width

    @property
    def cache_words(self) -> int:
        """The second-level cache: 1 MB or more beside AVX-512, and often half that elsewhere."""
        return 256_000 if self.lanes == 16 else 128_000

    def has(self, feature: str) -> bool:
        return f"+{feature}" in self.features.split(",")


def x86_target(cpu: str, features: str) -> Target:
    features += ",+fast-dpwssd"  # LLVM would split that instruction on Intel, to shorten a chain that is not critical
    has = Target(cpu, features).has
    if has("avx512bw") and has("avx512vl"):
        has_vnni = has("avx512vnni")
        # Zen has four vector units, of which two multiply. Intel's 512-bit code has only the two.
        has_spare_adders = has_vnni and cpu.startswith("znver")
        return Target(cpu, features, 16, 32, True, has_vnni, has_spare_adders)
    return Target(cpu, features, 8 if has("avx2") else 4, multiplies_pairs=True, has_vnni=has("avxvnni"))


@cache
def host_target() -> Target:
    """The best that this processor has. YOLOV3_ISA=avx2 or YOLOV3_ISA=portable holds it back."""
    limit = os.environ.get("YOLOV3_ISA", "native").lower()
    check_choice("YOLOV3_ISA", limit, ("native", "avx2", "portable"))
    llvm.initialize_native_target()
    cpu = llvm.get_host_cpu_name()
    available = {}
    with suppress(RuntimeError):  # LLVM cannot list the features of every processor
        available = llvm.get_host_cpu_features()
    barred = ("avx512", "avx10", "avxvnni", "evex", "amx") if limit == "avx2" else ()
    features = ",".join(f"{'-+'[on and not name.startswith(barred)]}{name}" for name, on in sorted(available.items()))
    if available.get("sse2") and limit != "portable":
        return x86_target(cpu, features)
    return Target(cpu, features, registers=16 if available.get("sse2") else 32)
