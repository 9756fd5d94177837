"""What machine code and PTX both tell about a kernel."""

from dataclasses import dataclass

REFUSAL = b"Arch conditional MMA instruction used without targeting"
"""What a CUTLASS kernel prints before it returns, if compiled for the wrong architecture."""


@dataclass(frozen=True)
class Kernel:
    name: str
    """Mangled."""
    registers: int
    """Registers per thread; 0 for PTX, whose registers are not assigned yet."""
    shared_bytes: int
    """Static shared memory, without the 1 KiB that sm_90 and later reserve in each block."""
    local_bytes: int
    """The stack of each thread."""
    max_threads: int | None
    """The launch bounds or the required block size, if the kernel has either."""
    parameter_sizes: tuple[int, ...]
    only_traps: bool
    """Every path through the body ends in a trap, a failed assertion or CUTLASS's `REFUSAL`.

    False wherever we cannot tell, so it is never true of a kernel that works.
    """
    is_empty: bool
    """The body does nothing but exit."""
