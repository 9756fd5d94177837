"""Measures one set of settings on the real GPU, and compares two such measurements."""

import math
import os
from collections.abc import Mapping
from pathlib import Path
from statistics import fmean

from archwright.core.errors import ArchwrightError
from archwright.core.models import Model
from archwright.core.secrets import mask
from archwright.engine.arguments import with_config
from archwright.engine.settings import ServerSettings
from archwright.environment.layout import Runtime
from archwright.environment.probes.channel import Raised, Returned
from archwright.environment.probing import Probe, run_probe

NEAR_TIE = 0.5
"""Two tokens whose log-probabilities are this close may swap places through rounding alone."""
MEAN_DISTANCE = 0.1
USUAL_PROMPT, USUAL_ANSWER = 2048, 512
_SECONDS = 3600
_PUBLIC = ("host", "port", "uds", "api-key", "ssl-", "root-path", "middleware", "max-logprobs")

Answer = tuple[tuple[str, dict[str, float]], ...]


class Measurement(Model):
    decode: float
    prefill: float
    """Both are in tokens a second, for one request."""
    answers: tuple[Answer, ...]
    likelihood: float
    """The mean log-probability of a plain text. A kernel that computes wrongly lowers it."""

    @property
    def seconds(self) -> float:
        """The time of a usual request, by which settings are ranked."""
        return USUAL_PROMPT / self.prefill + USUAL_ANSWER / self.decode


def measure(
    runtime: Runtime, settings: ServerSettings, variables: Mapping[str, str], log: Path
) -> Measurement:
    """The server is on a private port, so nothing of the user's can reach it meanwhile."""
    options = (
        each for each in with_config(settings.arguments) if not each.name.startswith(_PUBLIC)
    )
    arguments = [settings.request.model, *(word for each in options for word in each.words)]
    probe = Probe("tune.probes.measure:measure", {"arguments": arguments})
    env = {**os.environ, **variables, "no_proxy": "127.0.0.1," + os.environ.get("no_proxy", "")}
    ended, events = run_probe([runtime.python], probe, env=env, log=log, timeout=_SECONDS)
    if returned := events.first(Returned):
        return Measurement.model_validate(returned.value)
    why = f"it ran past {_SECONDS} s" if ended.timed_out else f"status {ended.returncode}"
    raised = events.first(Raised)
    raise ArchwrightError(mask(raised.message if raised else why), log=log)


def disagreement(reference: Measurement, other: Measurement) -> str | None:
    """Answers are compared up to their first difference, which must be a near tie."""
    distances = []
    for number, pair in enumerate(zip(reference.answers, other.answers, strict=True), 1):
        if len(pair[0]) != len(pair[1]):
            return f"answer {number} has another length"
        for place, ((ours, odds), (theirs, their_odds)) in enumerate(zip(*pair, strict=True), 1):
            if ours == theirs:
                distances.append(abs(odds[ours] - their_odds[ours]))
                continue
            gaps = (
                odds[ours] - odds.get(theirs, -math.inf),
                their_odds[theirs] - their_odds.get(ours, -math.inf),
            )
            if not max(gaps) <= NEAR_TIE:
                return f"answer {number} differs at token {place}, and not by a near tie"
            break
    distance = max(fmean(distances or [0]), abs(reference.likelihood - other.likelihood))
    if not distance <= MEAN_DISTANCE or math.isnan(other.likelihood):
        return f"its log-probabilities are off by {distance:.2f} on average"
    return None
