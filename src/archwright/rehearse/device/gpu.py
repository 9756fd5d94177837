"""The virtual GPU: answers the stand-in libraries, and keeps a trace of what the engine did.

Each public method is a request of the same name in native/*.c or ../probes/device.py.
"""

import json
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

from archwright.binary.kernel import Kernel
from archwright.binary.reading import FormatError
from archwright.gpu.facts import Driver
from archwright.gpu.hardware import BLOCK_THREADS, DEFAULT_SHARED_BYTES, Hardware
from archwright.rehearse.device import attributes as cuda
from archwright.rehearse.device import launches
from archwright.rehearse.device.launches import KernelLaunch, Refusal
from archwright.rehearse.device.modules import LoadedModule, load_module
from archwright.rehearse.device.trace import Fault, Trace, UsedKernel

# What CUDA itself takes of the GPU's memory, as measured on an H100 with driver 580.
_CONTEXT_BYTES, _CONTEXT_BYTES_PER_MULTIPROCESSOR = 158 << 20, 4 << 20
_GRAPH_BYTES, _GRAPH_NODE_BYTES = 100 << 10, 2650
_MAX_DYNAMIC_SHARED = 8
_LAST_KERNEL_ATTRIBUTE = 15
"""Later ones are for later GPUs. Triton tries one, and expects it to be refused."""
_MOST_VARIABLE_BYTES = 16 << 10
_GO_ON = {"no-code", "ptx-refused", "trap"}
"""No setting of a launch cures these. The engine is told nothing, so that it shows the rest too."""


@dataclass
class Process:
    """One of the engine's processes."""

    held: Counter[int] = field(default_factory=Counter)
    """Bytes by device. It has a context on each device that is named."""
    may_overcommit: bool = False
    fault: Fault | None = None
    """Set when a request has just found it, until the process says where it was."""


class Device:
    def __init__(self, hardware: Hardware, driver: Driver, include: Path, count: int) -> None:
        self.trace = Trace()
        self.processes: list[Process] = []
        self._hardware, self._driver, self._count = hardware, driver, count
        self._attributes = cuda.device_attributes(hardware, include)
        self._error_names = cuda.error_names(include)
        self._modules: list[LoadedModule] = []

    def count(self, process: Process, wanted: str = "") -> int:
        self._count = int(wanted or self._count)
        return self._count

    def name(self, process: Process) -> str:
        return self._hardware.card.name

    def driver(self, process: Process) -> str:
        return f"{self._driver.branch}.00"

    def cuda(self, process: Process) -> int:
        return self._driver.cuda[0] * 1000 + self._driver.cuda[1] * 10

    def attribute(self, process: Process, number: str) -> int:
        return self._attributes.get(int(number), 0)

    def error(self, process: Process, number: str, as_name: str) -> str:
        return (self._error_names if int(as_name) else cuda.ERROR_TEXTS).get(int(number), "unknown")

    def capacity(self, process: Process, device: str = "0") -> tuple[int, int]:
        """Total and free memory."""
        card = self._hardware.card
        used = sum(each.held.get(int(device), 0) for each in self.processes)
        return card.memory_mib << 20, max(0, (card.memory_mib - card.system_mib << 20) - used)

    def memory(self, process: Process, device: str) -> tuple[int, int]:
        """Free and total memory, as a process with a context sees them."""
        if int(device) not in process.held:
            stacks = self._hardware.card.multiprocessors * _CONTEXT_BYTES_PER_MULTIPROCESSOR
            process.held[int(device)] = _CONTEXT_BYTES + stacks
        total, free = self.capacity(process, device)
        return free, total

    def host(self, process: Process) -> tuple[int, int]:
        """The total and available memory of an integrated GPU's machine; zeros for any other."""
        device = max(process.held, key=process.held.__getitem__, default=0)
        return self.capacity(process, str(device)) if self._hardware.gpu.integrated else (0, 0)

    def allocate(self, process: Process, device: str, size: str) -> int:
        free = self.memory(process, device)[0]
        self.trace.out_of_memory = int(size) > free and not process.may_overcommit
        if self.trace.out_of_memory:
            return cuda.OUT_OF_MEMORY
        process.held[int(device)] += int(size)
        return 0

    def released(self, process: Process, device: str, size: str) -> None:
        process.held[int(device)] -= int(size)

    def overcommit(self, process: Process, allowed: str) -> int:
        """Lets a model that is too large be laid out, to learn its size. Gives the room left."""
        process.may_overcommit = bool(int(allowed))
        card = self._hardware.card
        return (card.memory_mib - card.system_mib << 20) - max(process.held.values(), default=0)

    def graph(self, process: Process, device: str, nodes: str, change: str) -> int:
        size = _GRAPH_BYTES + int(nodes) * _GRAPH_NODE_BYTES
        return self.allocate(process, device, str(int(change) * size))

    def module(self, process: Process, data: bytes, owner: str) -> tuple[int, int, int]:
        try:
            module = load_module(data, owner, self._hardware.gpu.capability, self._driver)
        except FormatError as error:
            self.trace.fall_short(f"a module of {owner} cannot be read: {error.message}")
            module = LoadedModule(owner, "absent", None, ())
        self._modules.append(module)
        self.trace.modules[owner] += 1
        return 0, len(self._modules), len(module.kernels)

    def entry(self, process: Process, module: str, index: str) -> str:
        return list(self._modules[int(module) - 1].kernels)[int(index)]

    def variable(self, process: Process, module: str, name: str) -> str:
        """The first bytes of its initial value, in hexadecimal."""
        loaded = self._modules[int(module) - 1]
        if loaded.state == "jit":
            self.trace.fall_short(f"the virtual GPU cannot read the variable {name} from PTX")
        return loaded.initial_value(name)[:_MOST_VARIABLE_BYTES].hex()

    def kernel(self, process: Process, number: str, registered: str, name: str) -> tuple[int, ...]:
        module = self._modules[int(number) - 1]
        refusal = launches.judge_code(module, name, self._hardware, self._driver)
        if refusal and refusal.error == cuda.NOT_FOUND and not int(registered):
            return (cuda.NOT_FOUND,)
        facts = module.kernels.get(name) or Kernel(name, 0, 0, 0, BLOCK_THREADS, (), False, False)
        body = launches.judge_body(module, facts)
        self.trace.kernels.append(used := UsedKernel(facts, module, refusal or body))
        if refusal:
            self._refuse(process, used, refusal)
        major, minor = self._hardware.gpu.capability
        compiled_for = module.arch.capability if module.arch else (major, minor)
        binary = compiled_for if module.state == "native" else (major, minor)
        return (
            0,
            len(self.trace.kernels),
            launches.registers_of(facts),
            facts.shared_bytes,
            facts.local_bytes,
            launches.thread_limit(facts),
            binary[0] * 10 + binary[1],
            compiled_for[0] * 10 + compiled_for[1],
            DEFAULT_SHARED_BYTES - facts.shared_bytes,
        )

    def configure(self, process: Process, kernel: str, attribute: str, value: str) -> int:
        used = self._used(kernel)
        if int(attribute) > _LAST_KERNEL_ATTRIBUTE:
            return cuda.INVALID_VALUE
        if int(attribute) != _MAX_DYNAMIC_SHARED or used.unusable:
            return 0
        refusal = launches.judge_shared(used.facts, self._hardware, int(value))
        return self._refuse(process, used, refusal, fatal=False) if refusal else 0

    def launch(self, process: Process, kernel: str, *words: str) -> int:
        used, n = self._used(kernel), tuple(map(int, words))
        launch = KernelLaunch(n[0:3], n[3:6], n[6:9], n[9], n[10], bool(n[11]))
        refusal = used.unusable or launches.judge_launch(used.facts, self._hardware, launch)
        used.launches += 1
        return self._refuse(process, used, refusal) if refusal else 0

    def again(self, process: Process, kernel: str) -> None:
        self._used(kernel).launches += 1

    def occupancy(self, process: Process, kernel: str, threads: str, shared: str) -> int:
        facts = self._used(kernel).facts
        return launches.resident_blocks(facts, self._hardware, int(threads), int(shared))

    def spare(self, process: Process, kernel: str, threads: str, blocks: str) -> int:
        facts = self._used(kernel).facts
        return launches.spare_shared(facts, self._hardware, int(threads), int(blocks))

    def library(self, process: Process, name: str) -> None:
        self.trace.libraries[name] += 1

    def missing(self, process: Process, *what: str) -> int:
        self.trace.fall_short(f"the virtual GPU has no stand-in for {' '.join(what)}")
        process.fault = Fault("", Refusal("missing", ""))
        return 0

    def where(self, process: Process, *text: str) -> int:
        """The Python stack of the fault that was just found."""
        if process.fault:
            process.fault.stack = json.loads(" ".join(text))
        return 0

    def opened(self, process: Process, *path: str) -> None:
        self.trace.files.add(Path(" ".join(path)))

    def _used(self, kernel: str) -> UsedKernel:
        return self.trace.kernels[int(kernel) - 1]

    def _refuse(
        self, process: Process, used: UsedKernel, refusal: Refusal, fatal: bool = True
    ) -> int:
        if not used.fault or (fatal and not used.fault.fatal):
            used.fault = process.fault = Fault(used.facts.name, refusal, fatal)
            self.trace.add_fault(used.fault)
        return 0 if refusal.code in _GO_ON else refusal.error
