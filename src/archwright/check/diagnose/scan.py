"""Collects what the rules match, within a fixed budget of time and memory."""

import copy
import math
from bisect import bisect_right
from collections import Counter, defaultdict, deque
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import islice, takewhile
from typing import Any

from archwright.check.diagnose.hits import Hit, Sighting
from archwright.check.diagnose.page import Page
from archwright.check.diagnose.passage import SIDE_TASK, in_side_task
from archwright.check.diagnose.progress import Progress
from archwright.check.diagnose.rulebook import FORMS, Form, Rule, compiled, rulebook

# Looking at a match costs far more than finding it. All rules share one budget of looks; when that
# is spent each rule still has a few, and its last matches at the end of the log.
SHARED_LOOKS = 12_000
OWN_LOOKS = 6
PAGE_LOOKS = 10
KEPT_PER_RULE = 24
MAX_CHOICES = 200
MAX_STARTS = 100
"""How many starts of the program we tell apart on one page."""

_Key = tuple[bytes, bool, int]


@dataclass
class Matches:
    """All that the rules matched in one log."""

    hits: list[Hit]
    facts: dict[str, Hit]
    """The last match of each fact and stage."""
    choices: list[tuple[int, bytes]]
    """The lines in which vLLM names a kernel or backend that it chose, with their positions."""
    run: int
    """Where the last start is, or -1."""
    last_page: Page | None
    """The last page that is not blank."""
    sampled: bool
    """Whether some matches were passed over."""


class _Scanner:
    def __init__(self) -> None:
        self.open: defaultdict[str, dict[_Key, Hit]] = defaultdict(dict)
        """The first hits of each rule that have no progress after them."""
        self.passed: defaultdict[str, dict[_Key, Hit]] = defaultdict(dict)
        """The last hits of each rule that have progress after them."""
        self.latest: dict[str, tuple[Page, Rule, Form, Any]] = {}
        """The last page on which each fact or stage matched. Only that one is ever searched."""
        self.choices: deque[tuple[int, bytes]] = deque(maxlen=MAX_CHOICES)
        self.starts = [-1]
        self.sampled = False
        self._shared = SHARED_LOOKS
        self._own: Counter[str] = Counter()

    def read(self, page: Page) -> None:
        self._page, self._progress = page, Progress(page)
        self._side_tasks: bool | None = None
        bare = copy.copy(page)  # Without the line tables that looking adds to it.
        matching = [
            (form, rule, pattern)
            for form in FORMS
            for rule, pattern in rulebook().matchers[form].matching(getattr(page, form))
        ]
        self.starts = self.starts[-1:]
        for form, rule, pattern in matching:
            if rule.role in ("fact", "stage"):
                self.latest[rule.id] = bare, rule, form, pattern
            if rule.id == "started":
                spans = islice(self._spans(form, pattern), MAX_STARTS)
                self.starts += [page.offset + start for start, _ in spans]
            if rule.id == "choice" and self._spend(rule, PAGE_LOOKS * 10):
                for start, end in islice(self._spans(form, pattern), MAX_CHOICES):
                    self.choices.append((page.offset + page.to_dense(start), page.clean[start:end]))
        for hits in self.open.values():
            for key, hit in list(hits.items()):
                if self._resume(hit):
                    self._pass(key, hits.pop(key))
        for form, rule, pattern in matching:
            if rule.role not in ("fact", "stage"):
                self._search(form, rule, pattern)

    def _spans(self, form: Form, pattern: Any) -> Iterable[tuple[int, int]]:
        first, last = self._page.own[form]
        spans = (match.span() for match in pattern.finditer(getattr(self._page, form), first))
        return takewhile(lambda span: span[0] < last, spans)

    def _spend(self, rule: Rule, looks: int) -> bool:
        if self._shared > 0:
            self._shared -= looks
            return True
        self._own[rule.id] += 1
        self.sampled = True
        return self._own[rule.id] <= OWN_LOOKS

    def _search(self, form: Form, rule: Rule, pattern: Any) -> None:
        if not (self._spend(rule, PAGE_LOOKS) or self._page.near_end):
            return
        spans = iter(self._spans(form, pattern))
        for span in spans:
            if self._spend(rule, 1):
                self._look(Sighting(self._page, rule, form, span))
            else:
                for late in deque([span, *spans], KEPT_PER_RULE) if self._page.near_end else ():
                    self._look(Sighting(self._page, rule, form, late))
                return

    def _look(self, seen: Sighting) -> None:
        rule, passage, page = seen.rule, seen.passage, self._page
        if (passage.quiet and rule.role in ("error", "trace")) or not seen.counts():
            return
        quiet = passage.quiet and not rulebook().phrase("$grave").search(seen.message)
        quiet = quiet or self._in_side_task(seen)
        offset = page.offset + seen.at
        key = seen.gist, quiet, self.starts[bisect_right(self.starts, offset) - 1]
        equal = self.open[rule.id].get(key) or self.passed[rule.id].get(key)
        if equal and self._repeats(equal, passage.process, offset):
            equal.processes.add(passage.process)
        elif sum(other[1] == quiet for other in self.open[rule.id]) < KEPT_PER_RULE:
            self._shared -= PAGE_LOOKS
            hit = seen.to_hit()
            hit.quiet, hit.run = key[1:]
            hit.processes |= equal.processes if equal else set()
            if self._resume(hit):
                self._pass(key, hit)
            else:
                self.open[rule.id][key] = hit

    def _repeats(self, first: Hit, process: bytes, offset: int) -> bool:
        """Whether an equal message fares as the first did. What is survived once may be fatal."""
        if first.outlived and process not in first.processes:
            return False
        return offset < first.resumed or self._resumption(process, offset) < math.inf

    def _in_side_task(self, seen: Sighting) -> bool:
        if self._side_tasks is None:
            self._side_tasks = bool(compiled(SIDE_TASK.pattern).search(self._page.clean))
        self._shared -= 2 * self._side_tasks
        return self._side_tasks and in_side_task(self._page, seen.passage)

    def _resumption(self, process: bytes, offset: int) -> float:
        return min(self._progress.of_run(offset), self._progress.of_process(process, offset))

    def _resume(self, hit: Hit) -> bool:
        """Note the progress that this page shows after a hit, if there is any."""
        hit.resumed = self._resumption(hit.process, hit.offset)
        own = self._progress.of_process(hit.process, hit.offset)
        if own < math.inf and (hit.process or hit.logged):
            hit.outlived = self._progress.process_at(own) == hit.process
        return hit.resumed < math.inf

    def _pass(self, key: _Key, hit: Hit) -> None:
        hits = self.passed[hit.rule.id]
        hits.pop(key, None)
        hits[key] = hit
        if len(hits) > KEPT_PER_RULE:
            del hits[next(iter(hits))]


def _last_hit(page: Page, rule: Rule, form: Form, pattern: Any) -> Hit | None:
    matches = deque(pattern.finditer(getattr(page, form)), KEPT_PER_RULE)
    sightings = (Sighting(page, rule, form, match.span()) for match in reversed(matches))
    return next((seen.to_hit() for seen in sightings if seen.counts()), None)


def collect(pages: Iterable[Page]) -> Matches:
    scanner = _Scanner()
    last_page = None
    for page in pages:
        if not page.raw.isspace():
            last_page = copy.copy(page)
        scanner.read(page)
    groups = [*scanner.open.values(), *scanner.passed.values()]
    hits = sorted((hit for group in groups for hit in group.values()), key=lambda hit: hit.offset)
    facts = {name: hit for name, place in scanner.latest.items() if (hit := _last_hit(*place))}
    return Matches(hits, facts, [*scanner.choices], scanner.starts[-1], last_page, scanner.sampled)
