"""The run that a log shows, and the part of it that failed."""

import re
from dataclasses import dataclass
from functools import cached_property

from archwright.check.diagnose.diagnosis import RunSetup
from archwright.check.diagnose.excerpts import quote
from archwright.check.diagnose.frames import Frame, stack_of
from archwright.check.diagnose.hits import Hit
from archwright.check.diagnose.rulebook import EnginePart, rulebook
from archwright.core.secrets import mask


def has(pattern: str, text: str) -> bool:
    return bool(re.search(pattern, text, re.IGNORECASE | re.DOTALL))


@dataclass(frozen=True)
class LoggedRun:
    setup: RunSetup
    given: dict[str, object]
    """Every argument that the user gave, by its name in Python."""
    choices: list[str]
    """The lines that name the architecture, and the kernels and backends that vLLM chose."""
    serving: bool
    """Whether the server came up."""

    def leaves_off(self, part: EnginePart) -> bool:
        """Whether a part needs an argument that this run did not have."""
        asked = any(re.fullmatch(part.options, name) for name in self.given)
        return part.optional and not part.settings and len(self.given) > 1 and not asked


@dataclass(frozen=True)
class LoggedFault:
    hit: Hit
    run: LoggedRun

    @cached_property
    def stack(self) -> list[Frame]:
        return stack_of(self.hit)

    @cached_property
    def message(self) -> str:
        """The error, with the lines after it that belong to it, and without secrets."""
        more = self.hit.rule.show_after or self.hit.line.text.rstrip().endswith(b":")
        text = " ".join(map(quote, [self.hit.line, *self.hit.sequel[:more]]))
        if self.frame and self.frame.statement.startswith("assert") and text.endswith("Error"):
            text += f": {mask(self.frame.statement)}"
        return text.partition(" [type=")[0].replace("`", "'")

    @property
    def library(self) -> str | None:
        """The installed package in which the error arose, unless that is vLLM."""
        inner = next((frame.path for frame in self.stack if frame.function), "")
        found = re.match(r"(?!vllm/)[a-z]\w+(?=/)", inner, re.ASCII)
        return found[0] if found else None

    @cached_property
    def frame(self) -> Frame | None:
        """The last frame of vLLM's own."""
        return next((frame for frame in self.stack if frame.in_vllm), None)

    @cached_property
    def parts(self) -> list[EnginePart]:
        """The part that failed, and then those that called it."""
        known = rulebook().parts
        owners = (next((p for p in known if has(p.frames, str(f))), None) for f in self.stack)
        found = [part for part in owners if part]
        named = [part for part in known if has(part.words, self.message)]
        # The last two parts take whatever frames the others leave, and say little.
        placed = found and found[0] not in known[-2:]
        parts = dict.fromkeys([*found, *named] if placed else [*named, *found])
        return [part for part in parts if part in found[:1] or not self.run.leaves_off(part)]

    @property
    def part(self) -> EnginePart | None:
        return self.parts[0] if self.parts else None

    @property
    def located(self) -> bool:
        """Whether the log points to one part, and not merely to the model or the engine."""
        return bool(self.part and self.part not in rulebook().parts[-2:])

    @cached_property
    def context(self) -> str:
        """All that says which model, formats and kernels the run has."""
        chosen = (line.partition(" out of ")[0] for line in self.run.choices)
        return " ".join(map(str, [self.run.given, *chosen, *self.stack, self.message]))
