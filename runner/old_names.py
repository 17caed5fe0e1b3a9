"""Tables that earlier releases had, and that vidbench itself now derives where it needs them."""

from vidbench.families import FAMILIES
from vidbench.settings.merging import DEPENDENT_SETTINGS

TRAITS = {name: family.traits for name, family in FAMILIES.items()}
COMPILE_OPTIONS = tuple(name for one in DEPENDENT_SETTINGS if one.setting == "compile_mode" for name in one.dependents)
