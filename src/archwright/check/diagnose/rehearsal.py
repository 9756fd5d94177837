"""The command that repeats a logged run on a virtual GPU."""

import re
import shlex

from archwright.check.diagnose.diagnosis import RunSetup
from archwright.core.text import listed


def is_published(release: str | None) -> bool:
    return bool(re.fullmatch(r"[\d.]+(post\d+)?", release or ""))


def rehearsal(setup: RunSetup) -> str | None:
    """The command that repeats the run on a virtual GPU, if the log shows the model or the GPU."""
    if not (setup.model or setup.gpu):
        return None
    words = ["archwright", "rehearse", setup.model or "MODEL", "--gpu", setup.gpu or "GPU"]
    words += ["--driver", setup.driver] if setup.driver else []
    if is_published(setup.release):
        words += ["--wheel", f"vllm=={setup.release}"]
    return shlex.join([*words, "--plain", *(["--", *setup.arguments] if setup.arguments else [])])


def rehearsal_notes(setup: RunSetup, left_out: list[str]) -> list[str]:
    """What the user has to add to that command, or should know of it."""
    notes = []
    if not (setup.model and setup.gpu):
        unknown = "GPU" if setup.model else "model"
        notes.append(f"The log does not show the {unknown}: fill in {unknown.upper()}.")
    if setup.release and not is_published(setup.release):
        notes.append(
            f"vLLM {setup.release} is a development build. To rehearse that one, add --venv FOLDER."
        )
    if "--trust-remote-code" in setup.arguments:
        notes.append("The run had --trust-remote-code, so the rehearsal runs the model's code too.")
    if left_out:
        notes.append(f"The rehearsal leaves out {listed(left_out)}; add the values that you used.")
    return notes
