"""Kernels to machine code, remembered on disk."""

import ctypes
import hashlib
import logging
import os
import threading
from abc import ABC, abstractmethod
from array import array
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, cached_property
from inspect import signature
from pathlib import Path
from typing import Any

import llvmlite
import llvmlite.binding as llvm
import numpy as np
from llvmlite import ir

from yolov3.backends.native.jit.processes import map_in_processes
from yolov3.backends.native.jit.values import ADDRESS, INT64, Pointer, Value, current_builder
from yolov3.backends.native.target import Target
from yolov3.utils.cores import usable_cores
from yolov3.utils.files import cache_folder, replacing

log = logging.getLogger(__name__)
MAX_CACHED_KERNELS = 4_000  # of some 10 kB each
MAX_PARAMETERS = 64
MAX_PROCESSES = 8
KERNELS_PER_PROCESS = 10  # at least, since starting one takes as long as compiling four


class Rest(Pointer):
    """The type of a kernel's last parameter, if that is to point at all the remaining words."""


@dataclass(frozen=True)
class Kernel(ABC):
    """A function to compile. Its fields are constants in the code; `body`'s parameters arrive at run time.

    The compiled function takes one pointer, to a 64-bit word for each parameter.
    """

    target: Target

    @abstractmethod
    def body(self, *args: Any, **kwargs: Any) -> None: ...

    @cached_property
    def name(self) -> str:
        return f"{type(self).__name__}_{hashlib.sha256(_engine_version() + repr(self).encode()).hexdigest()[:24]}"


_lock = threading.Lock()
_addresses: dict[str, int] = {}
if hasattr(os, "register_at_fork"):  # a child must not inherit a half-loaded kernel
    os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)


def load(kernels: Iterable[Kernel], cores: int = 1) -> None:
    """Make kernels callable: from the cache if they are there, else by compiling them on up to `cores`."""
    with _lock:
        wanted = {kernel.name: kernel for kernel in kernels if kernel.name not in _addresses}
        stored = {name: _read_cached(name) for name in wanted}
        if missing := [name for name, code in stored.items() if code is None]:
            if len(missing) > 1:  # nobody waits for one
                log.warning(
                    "Compiling %d kernels for this processor. This happens once for each network.", len(missing)
                )
            processes = min(cores, usable_cores(), MAX_PROCESSES, len(missing) // KERNELS_PER_PROCESS)
            missing.sort()  # by kind, so that each process gets its share of the large ones
            codes = map_in_processes(machine_code, [wanted[name] for name in missing], processes)
            stored |= {name: _write_cached(name, code) for name, code in zip(missing, codes)}
            _trim_cache()
        for code in stored.values():
            _linker().add_object_file(llvm.ObjectFileRef.from_data(code))
        _linker().finalize_object()
        _addresses.update({name: _linker().get_function_address(name) for name in wanted})


def address(kernel: Kernel) -> int:
    return _addresses[kernel.name]


def run(kernel: Kernel, *arguments: int | np.ndarray) -> None:
    """Like `call`, with arrays standing for their addresses."""
    call(kernel, *(x.ctypes.data if isinstance(x, np.ndarray) else x for x in arguments))


def call(kernel: Kernel, *arguments: int) -> None:
    """Call a loaded kernel, with other Python threads free to run meanwhile."""
    call_address(address(kernel), *arguments)


def call_address(function: int, *arguments: int) -> None:
    words = pack(arguments)
    _function(function)(words.buffer_info()[0])


def pack(words: Iterable[int]) -> array:
    return array("q", words)


@cache
def _function(address: int) -> Any:
    return ctypes.CFUNCTYPE(None, ctypes.c_void_p)(address)


def machine_code(kernel: Kernel) -> bytes:
    machine = target_machine(kernel.target)
    return machine.emit_object(optimized(kernel, machine))


def target_machine(target: Target) -> Any:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    architecture = llvm.Target.from_triple(llvm.get_process_triple())
    return architecture.create_target_machine(target.cpu, target.features, opt=2, codemodel="jitdefault", jit=True)


def optimized(kernel: Kernel, machine: Any) -> Any:
    module = llvm.parse_assembly(str(_trace(kernel)))
    module.triple = machine.triple
    module.data_layout = str(machine.target_data)
    # The kernels are vectorised and ordered already. LLVM's standard pipeline would reorder sums and spill them.
    passes = llvm.create_new_module_pass_manager()
    for step in ("sroa", "instruction_combine", "simplify_cfg", "loop_rotate", "new_gvn", "instruction_combine"):
        getattr(passes, f"add_{step}_pass")()
    passes.run(module, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options()))
    return module


def _trace(kernel: Kernel) -> Any:
    function = ir.Function(ir.Module(), ir.FunctionType(ir.VoidType(), [ADDRESS]), kernel.name)
    function.attributes.add("nounwind")
    entry = function.append_basic_block()
    start = function.append_basic_block()
    ir.IRBuilder(entry).branch(start)
    token = current_builder.set(builder := ir.IRBuilder(start))
    try:
        words = Pointer(Value(function.args[0]), INT64)
        slots = (words + index for index in range(MAX_PARAMETERS))
        kernel.body(*(_parameter(p.annotation, slots) for p in signature(kernel.body).parameters.values()))
        builder.ret_void()
    finally:
        current_builder.reset(token)
    return function.module


def _parameter(kind: Any, words: Any) -> Any:
    """A `Value`, an `Index` or a `Pointer` takes one word, and a named tuple one for each of its fields."""
    if isinstance(kind, type) and issubclass(kind, tuple):
        return kind(*(_parameter(field, words) for field in kind.__annotations__.values()))
    word = next(words)
    if kind is Rest:
        return word
    return Pointer(word[0]) if kind is Pointer else word[0]


@cache
def _linker() -> Any:
    return llvm.create_mcjit_compiler(llvm.parse_assembly(""), target_machine(Target("")))


@cache
def _engine_version() -> bytes:
    engine = Path(__file__).parents[1]
    package = Path(__file__).parents[3]
    constants = [package / name for name in ("model/graph.py", "model/layers.py", "ops/boxes.py", "ops/decoding.py")]
    sources = [*constants, engine / "target.py", *sorted(engine.glob("*/*.py"))]
    return hashlib.sha256(b"".join(map(Path.read_bytes, sources)) + llvmlite.__version__.encode()).digest()


def _kernel_folder() -> Path:
    return cache_folder() / "kernels"


def _read_cached(name: str) -> bytes | None:
    with suppress(OSError):
        stored = (_kernel_folder() / f"{name}.kernel").read_bytes()
        if hashlib.sha256(stored[32:]).digest() == stored[:32]:  # damaged code would crash the process
            return stored[32:]
    return None


def _write_cached(name: str, code: bytes) -> bytes:
    with suppress(OSError), replacing(_kernel_folder() / f"{name}.kernel") as temporary:  # it may be read-only
        temporary.write_bytes(hashlib.sha256(code).digest() + code)
    return code


def _trim_cache() -> None:
    with suppress(OSError):
        for path in sorted(_kernel_folder().glob("*.kernel"), key=os.path.getmtime)[:-MAX_CACHED_KERNELS]:
            path.unlink()
