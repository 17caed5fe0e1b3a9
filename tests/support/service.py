"""A user's service: one pipeline, changed by `vidbench.apply`, that answers requests of every kind.

`python -m tests.support.service FOLDER PRESET [REQUEST ...]` prints each answer's error against stock, as JSON.
"""

import json
import sys
import warnings
from contextlib import suppress
from pathlib import Path

import vidbench
from tests.support.checkpoints import load, relative_error, request_of, workload_of

LONG_PROMPT = "a slow pan over a valley at dawn, with mist in the trees and a river far below " * 3
TWO = {"prompt": ["a fox", LONG_PROMPT], "negative_prompt": ["blurry", ""]}
NEWER = ("ltx2", "h3", "cosmos3", "hunyuan1")
FAST_PRESETS = dict.fromkeys(("wan", "a14b", "i2v", "vace"), "wan_fast") | {
    "cogvideox_rope": "cogvideox_fast",
    "ltx": "ltx_fast",
    "hunyuan": "hunyuan_fast",
    **{name: f"{name}_fast" for name in NEWER},
}


class Abandoned(Exception):
    pass


def _turn_guidance_off(pipeline, step, timestep, tensors):
    pipeline._guidance_scale = 1.0
    return {}


def requests_for(folder):
    """By name. Those that a family's stock pipeline cannot serve are left out."""
    usual = workload_of(folder.name, folder)
    requests = {
        "usual": {},
        "unguided": {"guidance_scale": 1.0},
        "long prompt": {"prompt": LONG_PROMPT, "negative_prompt": "", "seed": 1},
        "two videos": TWO,
        "two unguided": TWO | {"guidance_scale": 1.0},
        "other shape": {"height": usual["width"], "width": usual["height"], "num_frames": 1},
        "shorter text": {"max_sequence_length": 256},
        "guidance ends early": {"callback_on_step_end": _turn_guidance_off},
        "usual again": {},
    }
    if folder.name == "h3":
        requests = {"usual": {}, "long prompt": {"prompt": LONG_PROMPT, "seed": 1}, "other shape": {"width": 64}}
        return {name: changes | {"num_inference_steps": 3} for name, changes in requests.items()}
    if folder.name == "ltx2":
        other_block = usual["pipeline_args"] | {"spatio_temporal_guidance_blocks": [2]}
        requests |= {
            "other block": {"pipeline_args": other_block},
            "unguided": {"guidance_scale": 1.0, "audio_guidance_scale": 1.0},
        }
    if folder.name == "cosmos3":
        requests["from a picture"] = {"image": str(folder / "picture.png")}
    left_out = {
        "cosmos3": ["two videos", "two unguided", "shorter text"],
        "wan": [],
        "a14b": [],
        "i2v": ["shorter text"],
        "vace": ["two videos", "two unguided", "other shape"],
    }.get(folder.name, ["shorter text", "guidance ends early"])
    return {name: changes | {"num_inference_steps": 2} for name, changes in requests.items() if name not in left_out}


def abandon(pipeline, folder, module, call, **changes):
    """Starts a request, and raises an error out of this call of `module`."""
    calls = []

    def fail(*_):
        calls.append(None)
        if len(calls) == call:
            raise Abandoned

    with module.register_forward_pre_hook(fail), suppress(Abandoned):
        request_of(pipeline, folder, **{"prompt": "never finished", "seed": 99} | changes)
    assert len(calls) == call


def errors_of(pipeline, folder, names=None, stock=None):
    """A request is abandoned before each, by turns before the first and the second call of the transformer."""
    stock, errors = stock or load(folder), {}
    for number, (name, changes) in enumerate(requests_for(folder).items()):
        if not names or name in names:
            abandon(pipeline, folder, pipeline.transformer, 1 + (number + 1) % 2)
            errors[name] = relative_error(request_of(pipeline, folder, **changes), request_of(stock, folder, **changes))
    return errors


def applied(folder, preset=None, **settings):
    with warnings.catch_warnings(action="ignore"):
        return vidbench.apply(load(folder), preset, **settings)


if __name__ == "__main__":
    checkpoint = Path(sys.argv[1])
    found = errors_of(applied(checkpoint, sys.argv[2]), checkpoint, sys.argv[3:])
    own = [name for name in sys.modules if name.partition(".")[0] in ("runner", "tui", "presets")]
    print(json.dumps({"errors": found, "library": vidbench.__file__, "harness": own}))
