"""Cluster launch control, by which a running block takes over blocks that have not started.

Follows `clusterlaunchcontrol.try_cancel` and `query_cancel`. To refuse every request would be
valid, but would leave the kernel's loop over tiles untested. So only the first few blocks work,
and each is handed every few-th block after it. This needs a kernel that asks until it is refused.
A launch with clusters of several blocks traps.
"""

from archwright.lowering.rules.rule import LoweringRule
from archwright.lowering.syntax import Instruction, elements

WORKING_BLOCKS = 4
"""So few that a small test goes round the loop too."""

_PROLOGUE = (
    # Kernels rely on the alignment of the dynamic shared memory that comes after this.
    ".shared .align 1024 .b8 $_next_block[1024]",
    "mov.u32 %_rt, %cluster_nctarank",
    "setp.ne.u32 %_pclustered, %_rt, 1",
    "@%_pclustered trap",
    "mov.u32 %_rblock, %ctaid.z",
    *(
        line
        for axis in "yx"
        for line in (
            f"mov.u32 %_rt, %nctaid.{axis}",
            f"mov.u32 %_ru, %ctaid.{axis}",
            "mad.lo.u32 %_rblock, %_rblock, %_rt, %_ru",
        )
    ),
    f"setp.ge.u32 %_ptaken, %_rblock, {WORKING_BLOCKS}",
    "@%_ptaken exit",
    f"add.u32 %_rblock, %_rblock, {WORKING_BLOCKS}",
    "st.shared.u32 [$_next_block], %_rblock",
    "bar.sync 0",
)


def _try_cancel(instruction: Instruction) -> list[str]:
    """The response is opaque. Ours holds x, y, z, and whether there is such a block."""
    response, barrier = instruction.operands
    space = ".shared::cta" if "shared::cta" in instruction.qualifiers else ""
    code = [f"atom.shared.add.u32 %_rz, [$_next_block], {WORKING_BLOCKS}"]
    for axis in "xy":
        code += [f"mov.u32 %_rt, %nctaid.{axis}", f"rem.u32 %_r{axis}, %_rz, %_rt"]
        code += ["div.u32 %_rz, %_rz, %_rt"]
    return [
        *code,
        "mov.u32 %_rt, %nctaid.z",
        "set.lt.u32.u32 %_rfound, %_rz, %_rt",
        f"st{space}.v4.b32 {response}, {{%_rx, %_ry, %_rz, %_rfound}}",
        "fence.acq_rel.cta",
        f"mbarrier.complete_tx.relaxed.cta{space}.b64 {barrier}, 16",
    ]


def _query_cancel(instruction: Instruction) -> list[str]:
    to, response = instruction.operands
    code = [f"mov.b128 {{%_dlow, %_dhigh}}, {response}", "mov.b64 {%_rx, %_ry}, %_dlow"]
    code += ["mov.b64 {%_rz, %_rfound}, %_dhigh"]
    query = instruction.qualifiers[1]
    if query == "is_canceled":
        return [*code, f"setp.ne.u32 {to}, %_rfound, 0"]
    wanted = zip(elements(to), query.partition("::")[2] or "xyz", strict=False)
    return code + [f"mov.b32 {name}, %_r{axis}" for name, axis in wanted if name != "_"]


RULES = (
    LoweringRule(
        "try_cancel", r"clusterlaunchcontrol\.try_cancel\.[\w.:]+", _try_cancel, _PROLOGUE
    ),
    LoweringRule("query_cancel", r"clusterlaunchcontrol\.query_cancel\.[\w.:]+", _query_cancel),
)
