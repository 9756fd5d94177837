"""Every rule. Each module names the sections of NVIDIA's PTX manual that it follows."""

from archwright.lowering.rules import (
    arithmetic,
    conversions,
    launch_control,
    memory,
    products,
    tensor_maps,
)

RULES = (
    *products.RULES,
    *conversions.RULES,
    *arithmetic.RULES,
    *memory.RULES,
    *tensor_maps.RULES,
    *launch_control.RULES,
)
