from runner.worker.models.family import Family
from runner.worker.models.wan import Wan

FAMILIES: dict[str, Family] = {"wan": Wan()}
