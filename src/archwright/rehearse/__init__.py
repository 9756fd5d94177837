"""Runs the real engine on a virtual GPU, with no weights, to learn whether a model would start.

case = Case(engine_from_wheel(wheel), find_model(name), find_hardware("gb10"), find_driver(580))
rehearse(case).verdict
"""

from archwright.engine.model_files import ModelFiles, find_model
from archwright.gpu.hardware import find_hardware
from archwright.rehearse.engine import Engine, engine_from_wheel, engine_in
from archwright.rehearse.rehearsal import record_evidence, rehearse
from archwright.rehearse.report import Rehearsal
from archwright.rehearse.run import Case
from archwright.rehearse.session import VirtualGpu, virtual_gpu

__all__ = [
    "Case",
    "Engine",
    "ModelFiles",
    "Rehearsal",
    "VirtualGpu",
    "engine_from_wheel",
    "engine_in",
    "find_hardware",
    "find_model",
    "record_evidence",
    "rehearse",
    "virtual_gpu",
]
