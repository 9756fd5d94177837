"""What has been proven of each wheel, kept under the wheel's hash."""

from contextlib import suppress
from typing import Literal

from archwright.core import progress
from archwright.core.errors import InputError, NewerFormatError
from archwright.core.files import write_atomically
from archwright.core.models import Model, read_model
from archwright.store import cache

Stage = Literal["built", "audited", "emulated", "rehearsed", "computed", "run"]


class Proof(Model):
    stage: Stage
    ok: bool
    on: str
    """What it was proven on or for: a GPU and driver, an emulator, or the host's CPU."""
    detail: str = ""
    model: str = ""
    """The model that was rehearsed."""
    arguments: str = ""
    """The vLLM arguments, beyond `serve`'s own, that the rehearsal needed to reach a verdict."""

    @property
    def key(self) -> tuple[str, str, str]:
        """A later proof with the same key replaces this one."""
        return (self.stage, self.on, self.model)


class Evidence(Model):
    format: int = 1
    proofs: tuple[Proof, ...] = ()


def proofs_of(wheel_sha256: str) -> tuple[Proof, ...]:
    """A damaged record proves nothing. It is set aside, and the work goes on."""
    path = cache.area("evidence") / f"{wheel_sha256}.json"
    if not path.exists():
        return ()
    try:
        return read_model(Evidence, path).proofs
    except NewerFormatError:
        raise
    except InputError:
        progress.note(f"{path} is damaged, so this wheel's checks must be run again")
        with suppress(OSError):
            path.replace(path.with_suffix(".damaged"))
        return ()


def record(wheel_sha256: str, proof: Proof) -> None:
    """Keep `proof`, in place of an earlier one of the same stage, machine and model."""
    path = cache.area("evidence") / f"{wheel_sha256}.json"
    with cache.exclusive(path):
        others = [kept for kept in proofs_of(wheel_sha256) if kept.key != proof.key]
        write_atomically(path, Evidence(proofs=(*others, proof)).model_dump_json(indent=2))
