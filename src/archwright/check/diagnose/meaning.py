"""Applies the rules' conditions and cases to the hits."""

import re
from dataclasses import replace

from archwright.check.diagnose.hits import Hit, begins_in
from archwright.check.diagnose.rulebook import Rule, RuleCase, rulebook


def _holds(case: RuleCase, hit: Hit, facts: dict[str, Hit]) -> bool:
    phrase = rulebook().phrase
    near = hit.left[-case.within :] + hit.right[: case.within]
    return (
        all(fact in facts for fact in case.seen)
        and not any(fact in facts for fact in case.unseen)
        and (not case.here or begins_in(phrase(case.here), hit.message, hit.ahead))
        and (not case.near or bool(phrase(case.near).search(near)))
        and (not case.line or bool(re.search(case.line.encode(), hit.line.text)))
    )


def with_case(hit: Hit, facts: dict[str, Hit]) -> Hit:
    """The hit under the first case that holds, in the area that its surroundings give it."""
    case = next((case for case in hit.rule.case if _holds(case, hit, facts)), None)
    rule = hit.rule.read_as(case) if case else hit.rule
    if rule.compiling:
        near, phrase = hit.left + hit.right, rulebook().phrase
        if "build-failed" in facts or phrase("$wheel_build").search(near):
            rule = rule.model_copy(update={"area": "build"})
        elif phrase("$first_use").search(near):
            rule = rule.model_copy(update={"area": "environment"})
    return replace(hit, rule=rule)


def interpret(hits: list[Hit], facts: dict[str, Hit]) -> list[Hit]:
    """The hits whose conditions hold, without the plain errors that a rule accounts for."""
    valid = [hit for hit in hits if _holds(hit.rule, hit, facts)]
    known = {hit.rule.id for hit in valid if hit.rule.role not in ("error", "trace")}
    kept = (hit for hit in valid if hit.rule.id in known or not hit.mentions & known)
    return [with_case(hit, facts) for hit in kept]


def kind_of(error: Hit, facts: dict[str, Hit]) -> Rule | None:
    """The kind of an error that no rule knows, by its words."""
    kinds = (rule for rule in rulebook().rules if rule.role == "kind")
    return next((kind for kind in kinds if _holds(kind, error, facts)), None)
