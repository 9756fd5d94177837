"""The rules as data, and their compiled patterns. docs/troubleshoot.md has the format."""

import re
from dataclasses import dataclass
from datetime import date
from functools import cache
from pathlib import Path
from typing import Annotated, Any, Literal

import re2
from pydantic import BeforeValidator, Field, model_validator

from archwright.check.diagnose.diagnosis import Area
from archwright.core.models import Model, read_model

Role = Literal[
    "cause",
    "symptom",
    "silent",
    "soft",
    "harmless",
    "routine",
    "consequence",
    "error",
    "trace",
    "kind",
    "stage",
    "fact",
]
FAULTS = ("cause", "symptom", "error")
Form = Literal["dense", "clean", "raw"]
FORMS: tuple[Form, ...] = ("dense", "clean", "raw")
NEAR = 3000
"""The most dense bytes on either side of a match that a rule can ask about: some 40 lines."""
_TERM = re.compile(r"\$(\w+)")


def _with_ids(tables: dict[str, dict[str, object]]) -> list[dict[str, object]]:
    return [{"id": name, **table} for name, table in tables.items()]


class RuleCase(Model):
    """A reading of a match that holds under conditions. What it leaves out is its rule's."""

    id: str
    role: Role | None = None
    area: Area | None = None
    cause: str | None = None
    fix: str | None = None
    confirmed: bool | None = None
    sources: tuple[str, ...] = ()
    settings: tuple[str, ...] = ()
    """vLLM arguments or `export` commands that may avoid the fault, for the fix."""
    rehearse: bool = False
    """Whether a rehearsal meets this fault too, as it is settled before any kernel computes."""
    compiling: bool = False
    """Whether the area is `build` in a wheel's build, and `environment` at a kernel's first use."""
    here: str | None = None
    """A phrase that must begin in the matched message."""
    near: str | None = None
    """A phrase that must stand `within` so many dense bytes of the match."""
    within: int = Field(default=NEAR, gt=0, le=NEAR)
    line: str | None = None
    """A Python pattern for the message as it stands, for what a phrase cannot say."""
    seen: tuple[str, ...] = ()
    """Facts that must be somewhere in the log."""
    unseen: tuple[str, ...] = ()


class Rule(RuleCase):
    role: Role = "cause"
    phrases: tuple[str, ...] = ()
    """Patterns in which case, spaces, line ends and quotes do not count."""
    lines: tuple[str, ...] = ()
    """Patterns for the text as it stands, without prefixes."""
    prefixed: tuple[str, ...] = ()
    """Patterns for the text with its prefixes."""
    unless: str | None = None
    """A phrase that cancels a match in the same message."""
    show_after: int = 0
    """How many further lines belong to the message."""
    reach: int = 300
    """A known cause within so many characters explains an error that no rule knows."""
    caught: bool = False
    """Whether programs often catch this error and go on."""
    late: bool = False
    """Whether the fault is reported late, so that its traceback may show a bystander."""
    fatal: bool = False
    """Whether the message says that its process is failing."""
    explained_by: str | None = None
    """A phrase in an earlier fault that is the cause of this one, though the process went on."""
    vague: bool = False
    """Whether a stage, kind or silent fault counts only where no other does."""
    case: Annotated[tuple[RuleCase, ...], BeforeValidator(_with_ids)] = ()

    @model_validator(mode="after")
    def _complete(self) -> "Rule":
        if self.role not in ("error", "trace", "fact") and not (self.sources and self.cause):
            raise ValueError(f"rule {self.id} needs a cause and a source")
        advice = self.area and self.fix
        if self.role in ("cause", "symptom", "silent", "soft", "kind", "stage") and not advice:
            raise ValueError(f"rule {self.id} needs an area and a fix")
        return self

    def read_as(self, case: RuleCase) -> "Rule":
        changed = case.model_dump(exclude_unset=True)
        return self.model_copy(update={**changed, "sources": (*case.sources, *self.sources)})


class EnginePart(Model):
    """A part of vLLM that can fail. Its patterns ignore case."""

    id: str
    name: str
    frames: str
    """A pattern for its frames, each written as `path:function`."""
    words: str = "(?!)"
    """A pattern for the errors that are this part's where no frame says whose they are."""
    options: str = "(?!)"
    """A pattern for the arguments that bear on it, written as `kv_cache_dtype`."""
    optional: bool = False
    """Whether a run can do without it. Its `settings` turn it off, or else its arguments on."""
    chosen: str = "(?!)"
    """A pattern for the line that names its kernel or backend."""
    settings: tuple[str, ...] = ()
    area: Area = "runtime"
    cause: str = ""
    fix: str = ""


class Detail(Model):
    """A value that causes and fixes quote as `$name`."""

    pattern: str
    otherwise: str


class RuleFile(Model):
    format: int = 1
    terms: dict[str, str] = {}  # noqa: RUF012
    """Parts of phrases, used as `$name`."""
    details: dict[str, Detail] = {}  # noqa: RUF012
    since: dict[str, tuple[int, int]] = {}  # noqa: RUF012
    """The first vLLM release that has a flag or variable."""
    released: dict[str, date] = {}  # noqa: RUF012
    """The day on which each minor release of vLLM came out."""
    needs: dict[str, str] = {}  # noqa: RUF012
    """A pattern that the model, its arguments and its frames must match for a setting to fit."""
    part: Annotated[tuple[EnginePart, ...], BeforeValidator(_with_ids)] = ()
    rule: Annotated[tuple[Rule, ...], BeforeValidator(_with_ids)] = ()


def _options() -> Any:
    options: Any = re2.Options()
    options.encoding = options.Encoding.LATIN1
    options.max_mem = 32 << 20
    options.never_capture = True
    options.log_errors = False
    return options


@dataclass(frozen=True)
class Matcher:
    """Tells in one pass which rules match a text."""

    rules: list[Rule]
    patterns: list[bytes]
    all_at_once: Any

    def matching(self, text: bytes) -> list[tuple[Rule, Any]]:
        found = sorted(self.all_at_once.Match(text) or ())
        return [(self.rules[index], compiled(self.patterns[index])) for index in found]


@cache
def compiled(pattern: bytes) -> Any:
    return re2.compile(pattern, _options())


class Rulebook:
    def __init__(self, files: list[RuleFile]) -> None:
        self.rules = [rule for file in files for rule in file.rule]
        self.terms = {name: term for file in files for name, term in file.terms.items()}
        self.details = {name: one for file in files for name, one in file.details.items()}
        self.since = {name: one for file in files for name, one in file.since.items()}
        self.released = {name: one for file in files for name, one in file.released.items()}
        self.needs = {name: one for file in files for name, one in file.needs.items()}
        self.parts = [part for file in files for part in file.part]
        self.matchers = {form: self._matcher(form) for form in FORMS}
        self._phrases: dict[str, Any] = {}

    def phrase(self, text: str) -> Any:
        """A phrase compiled for dense text."""
        if text not in self._phrases:
            self._phrases[text] = compiled(self._dense(text).encode())
        return self._phrases[text]

    def _dense(self, phrase: str) -> str:
        expanded = _TERM.sub(lambda term: f"(?:{self._dense(self.terms[term[1]])})", phrase)
        return "".join(expanded.lower().split())

    def _matcher(self, form: Form) -> Matcher:
        matcher = Matcher([], [], re2.Set.SearchSet(_options()))
        for rule in self.rules:
            parts = {"dense": map(self._dense, rule.phrases), "clean": rule.lines}
            if pattern := "|".join(parts.get(form, rule.prefixed)):
                matcher.rules.append(rule)
                matcher.patterns.append(f"(?m){pattern}".encode())
                matcher.all_at_once.Add(matcher.patterns[-1])
        matcher.all_at_once.Compile()
        return matcher


@cache
def rulebook() -> Rulebook:
    paths = sorted(Path(__file__).with_name("rules").glob("*.toml"))
    return Rulebook([read_model(RuleFile, path) for path in paths])
