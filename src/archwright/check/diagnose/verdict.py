"""Puts the root cause, its fix and the other messages into an answer."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace

from archwright.check.diagnose.advice import advise
from archwright.check.diagnose.configuration import given_values, read_setup
from archwright.check.diagnose.diagnosis import Diagnosis, Remark
from archwright.check.diagnose.ending import alarms, last_lines
from archwright.check.diagnose.excerpts import decoded, quote
from archwright.check.diagnose.hits import Hit, Line
from archwright.check.diagnose.meaning import interpret, kind_of, with_case
from archwright.check.diagnose.rehearsal import rehearsal, rehearsal_notes
from archwright.check.diagnose.root import History, Root
from archwright.check.diagnose.run import LoggedFault, LoggedRun
from archwright.check.diagnose.scan import Matches
from archwright.check.diagnose.suspects import flag_of, suspects

MAX_REMARKS = 8

_UNKNOWN_FIX = (
    "If it happens with every model, check the installation with `archwright doctor`. To report "
    "the fault, attach this log and the output of `archwright doctor --markdown`."
)
_UNKNOWN_BUILD_FIX = (
    "Correct what the deciding lines name, or build with a locked toolchain and patches that are "
    "known to fit: `archwright build --arch $gpu`."
)
_WHOLE_LOG = "Pass the whole log, from every machine, with standard error included (2>&1)."
_DIED_FIX = (
    f"{_WHOLE_LOG} If this is all of it, the process was probably killed: `sudo dmesg` on the "
    "host shows an out-of-memory kill or a GPU fault (Xid)."
)


class _Judge:
    def __init__(self, found: Matches) -> None:
        self.facts = {name: with_case(hit, found.facts) for name, hit in found.facts.items()}
        self.history = History(interpret(found.hits, self.facts), self.facts, found.run)
        self.root = self.history.root()
        # A later run's model, arguments and backends may have been changed.
        end = self.root.hit.resumed if self.root else math.inf
        later = {name for name, hit in self.facts.items() if hit.offset >= end}
        later &= {"arguments", "engine-config"}
        facts = {name: hit for name, hit in self.facts.items() if name not in later}
        start = facts["arguments"].offset if "arguments" in facts else 0
        choices = [decoded(line) for at, line in found.choices if start <= at < end]
        self.setup, self.left_out = read_setup(facts)
        self.run = LoggedRun(self.setup, given_values(facts), choices, self.history.healthy)

    def answer(self, root: Root) -> Diagnosis:
        hit, in_build = root.hit, "build-failed" in self.facts
        fault, rule = LoggedFault(hit, self.run), hit.rule
        went_on = " The run carried on after it." if root.standing == "survived" else ""
        command = None if self.history.healthy or in_build else rehearsal(self.setup)
        if rule.role in ("trace", "consequence"):
            cause = f"The log shows a failure, but not the error behind it: {quote(hit.line)}"
            return Diagnosis("build" if in_build else "unknown", cause, _DIED_FIX)
        if rule.role == "error":
            kind = kind_of(hit, self.facts)
            at_run_time = not in_build and rule.id != "compiler-error"
            placed = at_run_time and (fault.part or fault.library or suspects(fault))
            if not kind or (kind.vague and not placed):
                cause = f"No rule explains this fault.{went_on} The error is: {quote(hit.line)}"
                if in_build:
                    return Diagnosis("build", cause, advise(_UNKNOWN_BUILD_FIX, fault))
                command = command if self.setup.model else None
                fix = advise("$steps " * bool(self.setup.release) + _UNKNOWN_FIX, fault)
                return Diagnosis("unknown", cause, fix, rehearse=command)
            rule = hit.rule = kind
            fault = LoggedFault(hit, self.run)
        harmless = rule.role in ("harmless", "routine") or (rule.role == "soft" and went_on)
        sure = rule.confirmed is not False and rule.role not in ("kind", "stage")
        confirmed = sure and bool(harmless or root.standing == "decisive")
        cause = advise(rule.cause or "", fault) + went_on * (rule.role != "harmless")
        reasoned = "$steps" in (rule.fix or "")
        part = fault.part if reasoned else None
        area = rule.area or "unknown"
        if area == "unknown" and (part or rule.role == "kind" or self.run.choices):
            area = part.area if part else "runtime"
        return Diagnosis(
            "harmless" if harmless else area,
            cause if confirmed else f"{cause} This cause is unconfirmed.",
            rule.fix and advise(rule.fix, fault),
            rule=rule.id,
            confirmed=confirmed,
            sources=rule.sources,
            rehearse=rehearsal(self.setup) if rule.rehearse else command if reasoned else None,
            part=part.id if part else None,
            suspects=tuple(map(flag_of, suspects(fault))) if reasoned else (),
        )

    def evidence(self, root: Hit) -> list[Line]:
        lines = [root.line, *root.sequel[: root.rule.show_after]]
        lines += [self.facts[name].line for name in root.rule.seen]
        frame = LoggedFault(root, self.run).frame
        lines += [frame.line, *root.origin[1:]] if frame else root.origin
        if root.rule.role == "silent":
            lines += [hit.line for hit in self.history.hits if hit.rule.id == root.rule.id][:4]
        if root.rule.role in ("trace", "consequence") and self.history.stage:
            lines.append(self.history.stage.line)
        unique: dict[tuple[int, bytes], Line] = {}
        for line in lines:
            unique.setdefault((line.number, line.text), line)
        return sorted(unique.values(), key=lambda line: line.number)

    def _kind(self, hit: Hit, root: Hit | None) -> str:
        role = hit.rule.role
        if role in ("harmless", "routine"):
            return "harmless"
        if not root or hit.quiet or role in ("cause", "silent", "soft"):
            return "other"
        first, second = sorted([hit, root], key=lambda one: one.offset)
        caught = hit.rule.caught and root.offset - hit.offset > hit.rule.reach
        together = second.offset < first.resumed and not caught
        return "consequences" if role == "consequence" or together else "other"

    def remarks(
        self, kind: str, hits: Iterable[Hit], root: Hit | None, shown: Sequence[Line]
    ) -> tuple[Remark, ...]:
        """A remark for each rule, or for each wording of an unexplained error."""
        texts = {line.text for line in shown}
        first: dict[str, Hit] = {}
        for hit in (hit for hit in hits if self._kind(hit, root) == kind):
            if hit.line.text not in texts and len(first) < MAX_REMARKS:
                texts.add(hit.line.text)
                first.setdefault(hit.rule.id if hit.rule.cause else quote(hit.line), hit)
        return tuple(
            Remark(hit.line.number, quote(hit.line), self._meaning(hit)) for hit in first.values()
        )

    def _meaning(self, hit: Hit) -> str | None:
        survived = self.history.survived(hit) and hit.rule.role not in ("harmless", "routine")
        cause = advise((hit.rule.cause or "").replace("$where", ""), LoggedFault(hit, self.run))
        return f"{cause}{' The run carried on after it.' * survived}".strip() or None


def _nothing_recognised(found: Matches) -> Diagnosis:
    if not found.last_page:
        cause = "The log is empty."
    else:
        cause = "Nothing was recognised: the log has no known error, and no healthy ending."
    return Diagnosis("unknown", cause, _WHOLE_LOG, recognised=False)


def judge(found: Matches, notes: Sequence[str] = ()) -> Diagnosis:
    judge = _Judge(found)
    history, page = judge.history, found.last_page
    chosen = judge.root
    answer = judge.answer(chosen) if chosen else None
    if not answer and history.healthy:
        answer = Diagnosis("none", "The log shows a healthy run, and no error.", confirmed=True)
    # A harmless message may be wrapped over a few lines.
    excused = chosen.hit.line.number + 3 if chosen and chosen.hit.rule.role == "harmless" else 0
    if not answer or (answer.ok and page and any(one.number > excused for one in alarms(page))):
        chosen, answer = None, _nothing_recognised(found)
    root = chosen.hit if chosen else None
    shown = judge.evidence(root) if root else []
    if page and not answer.recognised:
        shown = last_lines(page)

    same = [hit for hit in history.hits if root and root.rule.cause and hit.rule.id == root.rule.id]
    same += [root] if root else []
    rest = [hit for hit in history.hits if hit.rule.role != "trace" and hit not in same]
    rest = [hit for hit in rest if not hit.line.text.lstrip().startswith(b"raise ")]
    processes = {process for hit in same for process in hit.processes if process}
    notes = [*notes, *(rehearsal_notes(judge.setup, judge.left_out) if answer.rehearse else ())]
    if answer.area == "harmless" and found.run >= 0 and not history.healthy:
        notes.append("The log ends before it shows whether the run came up.")
    if found.sampled:
        notes.append("The log repeats its errors so often that only a sample was examined.")
    return replace(
        answer,
        evidence=tuple(quote(line) for line in shown),
        lines=tuple(line.number for line in shown),
        processes=len(processes) or len(same[:1]),
        consequences=judge.remarks("consequences", rest, root, shown),
        harmless=judge.remarks("harmless", rest, root, shown),
        other=judge.remarks("other", rest, root, shown),
        notes=tuple(notes),
        setup=judge.setup,
    )
