"""Audits a wheel, and makes its entry and the files that describe it."""

import hashlib

from archwright.check.audit import AuditReport
from archwright.environment.requirements import hashed_requirements
from archwright.publish.gate import require_audit
from archwright.publish.index.catalog import Audit, AuditedFamily, IndexedWheel
from archwright.store.pins import Pin
from archwright.wheels.attestations import attestations_of
from archwright.wheels.release import Release

METADATA = ".metadata"
REQUIREMENTS = ".requirements.txt"
LOCK = ".lock.json"

_SHOWN: tuple[str, ...] = ("torch", "triton", "flashinfer-python")


def entry_for(release: Release, base_url: str | None) -> IndexedWheel:
    report = require_audit(release, symbols=True)
    manifest = release.manifest
    return IndexedWheel(
        file=release.path.name,
        package=release.package,
        version=manifest.version,
        arch=str(release.arch),
        cpu=manifest.cpu,
        made_by=manifest.made_by,
        models=manifest.models,
        sha256=release.sha256,
        size=release.size,
        metadata_sha256=hashlib.sha256(release.metadata).hexdigest(),
        requires_python=release.requires_python,
        base_url=base_url,
        pins=_pins(release),
        audit=_summary(report),
    )


def companions(release: Release) -> dict[str, bytes]:
    """The files beside a wheel, by the suffix that each adds to its name."""
    files = {METADATA: release.metadata, **attestations_of(release)}
    if lock := release.manifest.lock:
        version = release.manifest.version
        own = Pin(name=release.package, version=version, file="wheel", sha256=release.sha256)
        others = sorted({pin.index for pin in lock.runtime.wheels if pin.index})
        notes = [f"# Also needs --extra-index-url for the index {name!r}.\n" for name in others]
        text = "".join(notes) + hashed_requirements([own, *lock.runtime.wheels])
        files |= {REQUIREMENTS: text.encode(), LOCK: lock.to_text().encode()}
    return files


def _pins(release: Release) -> dict[str, str]:
    recipe, lock = release.manifest.recipe, release.manifest.lock
    if not (recipe and lock):
        return {}
    locked = {pin.name: pin.version for pin in lock.runtime.wheels}
    shown = {name: locked[name] for name in _SHOWN if name in locked}
    return {"Python": recipe.python, "CUDA": recipe.cuda, **shown}


def _summary(report: AuditReport) -> Audit:
    return Audit(
        driver=report.machine.driver.branch,
        modules=report.modules,
        families=tuple(
            AuditedFamily(name=row.name, status=row.status, modules=row.modules)
            for row in report.families
        ),
        remarks=tuple(
            f"{finding.severity}: {finding.message}"
            for finding in report.findings
            if finding.severity != "info"
        ),
    )
