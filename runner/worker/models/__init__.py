from runner.settings.families import GENERIC
from runner.worker.models.cogvideox import CogVideoX
from runner.worker.models.family import Family, KnownFamily
from runner.worker.models.hunyuan import Hunyuan
from runner.worker.models.ltx import Ltx
from runner.worker.models.vace import Vace
from runner.worker.models.wan import Wan

KNOWN_FAMILIES: dict[str, KnownFamily] = {
    "wan": Wan(),
    "vace": Vace(),
    "cogvideox": CogVideoX(),
    "ltx": Ltx(),
    "hunyuan": Hunyuan(),
}
FAMILIES: dict[str, Family] = {**KNOWN_FAMILIES, GENERIC: Family()}
