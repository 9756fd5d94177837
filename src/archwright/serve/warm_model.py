"""Compiles what one model needs by starting it on a virtual GPU."""

from pathlib import Path

from archwright.core.errors import ArchwrightError
from archwright.core.scheduler import Scheduler
from archwright.engine.arguments import engine_arguments
from archwright.engine.facts import short_name
from archwright.engine.hub import small_files
from archwright.engine.rules import profiles_of
from archwright.environment.layout import Runtime, locked
from archwright.environment.warm_archive import kernel_name, unpack_warm, write_warm
from archwright.gpu.facts import facts
from archwright.gpu.hardware import Hardware
from archwright.rehearse import Case, engine_in, rehearse
from archwright.serve.request import Request
from archwright.serve.warm import Warmed


def warm_model(
    runtime: Runtime, request: Request, hardware: Hardware, archive: Path, scheduler: Scheduler
) -> Warmed:
    """Write `archive` and add it to `runtime`."""
    manifest, release = runtime.manifest(), locked(runtime)[0].engine
    avoided = [rule.until_warm for rule in profiles_of(release).settings if rule.until_warm]
    model = small_files(request.model, request.options)
    arguments = tuple(engine_arguments(request.plan(release, hardware.gpu, avoided).arguments[2:]))
    engine, driver = engine_in(runtime.folder), facts().drivers[-1]
    case = Case(engine, model, hardware, driver, arguments, compile_all=True, scheduler=scheduler)
    result = rehearse(case, tries=0, fresh=True)
    if not result.ok:
        message = f"the model did not start: {result.error}"
        raise ArchwrightError(message, fix=result.fix, log=Path(result.log))
    built = [Path(module.library) for module in result.compiles if module.library]
    files = {kernel_name(file): file for file in (*runtime.warmed.values(), *built)}
    caches = {f"caches/{name}": Path(file) for name, file in result.cache_files.items()}
    write_warm(archive, manifest, files | caches, (short_name(request.model),), None)
    unpack_warm(archive, runtime, manifest)
    return Warmed(archive, tuple(sorted(Path(name).stem for name in files)), len(caches), {})
