"""Writes the C++ file that stands in for the functions of a module that are not compiled yet.

A stub keeps the caller's registers, asks Python for the real function, and jumps to it.
"""

from collections.abc import Sequence

EXPORTS = "{ global: __tvm_ffi_*; archwright_compile; archwright_find; local: *; };\n"
"""A version script. Two builds of a module share no static variable in one process."""

_CODE = r"""#include <cstring>
#include <stdexcept>

struct Entry { void *target, *linked, *stub; const char *name; };

// FlashInfer catches runtime_error where it tries a kernel, and must not take this for a misfit.
static void fail() { throw std::logic_error("archwright could not compile a part of FlashInfer"); }

extern "C" {
extern Entry archwright_entries[] __attribute__((visibility("hidden")));
void *(*archwright_compile)(const char *);

void *archwright_find(const char *name) {
  for (Entry *entry = archwright_entries; entry->name; entry++)
    if (!strcmp(entry->name, name) && entry->linked != entry->stub) return entry->linked;
  return nullptr;
}

__attribute__((visibility("hidden"))) void *archwright_resolve(Entry *entry) {
  void *found = archwright_compile ? archwright_compile(entry->name) : nullptr;
  if (found) __atomic_store_n(&entry->target, found, __ATOMIC_RELEASE);
  return found ? found : (void *)fail;
}
}

#if defined(__x86_64__)
asm(R"(
.macro enter_entry entry
  endbr64
  lea \entry(%rip), %r11
  jmp *(%r11)
.endm
.macro each_argument move, save
  .set place, 0
  .irp name, rdi, rsi, rdx, rcx, r8, r9, rax, r10
    .if \save
      mov %\name, place(%rsp)
    .else
      mov place(%rsp), %\name
    .endif
    .set place, place + 8
  .endr
  .irp number, 0, 1, 2, 3, 4, 5, 6, 7
    .if \save
      \move %xmm\number, 64 + 16 * \number(%rsp)
    .else
      \move 64 + 16 * \number(%rsp), %xmm\number
    .endif
  .endr
.endm
.pushsection .text
.Lfirst_call:
  endbr64
  sub $200, %rsp
  each_argument movups, 1
  mov %r11, %rdi
  call archwright_resolve
  mov %rax, %r11
  each_argument movups, 0
  add $200, %rsp
  jmp *%r11
.popsection
)");
#else
asm(R"(
.macro enter_entry entry
  hint 34  // bti c
  adrp x16, \entry
  add x16, x16, :lo12:\entry
  ldr x17, [x16]
  br x17
.endm
.macro each_argument move
  \move x0, x1, [sp]
  \move x2, x3, [sp, 16]
  \move x4, x5, [sp, 32]
  \move x6, x7, [sp, 48]
  \move x8, x30, [sp, 64]
  \move q0, q1, [sp, 80]
  \move q2, q3, [sp, 112]
  \move q4, q5, [sp, 144]
  \move q6, q7, [sp, 176]
.endm
.pushsection .text
.balign 4
.Lfirst_call:
  hint 34
  sub sp, sp, 208
  each_argument stp
  mov x0, x16
  bl archwright_resolve
  mov x17, x0
  each_argument ldp
  add sp, sp, 208
  br x17
.popsection
)");
#endif

// A stub is weak and is linked last, so a compiled function takes its place.
asm(R"(
.macro stub name
  .pushsection .text
  .balign 4
  .weak \name
  .type \name, %function
  \name:
  .Lstub\@:
  enter_entry .Lentry\@
  .section .rodata
  .Lname\@: .asciz "\name"
  .popsection
  .Lentry\@: .quad .Lfirst_call, \name, .Lstub\@, .Lname\@
.endm
.pushsection .data
.balign 8
archwright_entries:
STUBS
.quad 0, 0, 0, 0
.popsection
)");
"""


def stub_source(symbols: Sequence[str]) -> str:
    return _CODE.replace("STUBS", "\n".join(f"stub {symbol}" for symbol in symbols))
