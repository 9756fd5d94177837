"""Flaws of published NVFP4 checkpoints. Each leaves the weights that the tensors stand for."""

from .formats import Weights


def missing_input_scales(saved: Weights) -> None:
    """Calibration reached only the first expert of each layer."""
    for name in list(saved):
        if name.endswith("input_scale") and ".experts." in name and ".experts.0." not in name:
            del saved[name]


def unequal_scales(saved: Weights) -> None:
    """The up projections have another global scale than the gates."""
    for name in [name for name in saved if name.endswith("up_proj.weight_scale")]:
        saved[name] = (saved[name].float() / 4).to(saved[name].dtype)
        saved[f"{name}_2"] = saved[f"{name}_2"] * 4
