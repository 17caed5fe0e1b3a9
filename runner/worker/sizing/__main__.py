"""Answers the questions of `runner.preflight.tracer`, each on one line of JSON."""

import gc
import os
import select
import sys
from types import ModuleType

import msgspec

from runner.preflight.tracer import Question

_IDLE_S = 15

# Collecting among the libraries' objects frees next to nothing, and takes a quarter of the start.
gc.disable()
from runner.worker.sizing.tracing import answer  # noqa: E402

gc.freeze()
gc.enable()

# Triton's kernels cannot run on shapes, and Triton may not be installed.
vars(kernels := ModuleType("decoder")).update(
    norm_silu=lambda states, gamma, before, mixes: (
        states.new_empty(len(states), len(mixes), *states.shape[2:]),
        before.clone(),
    ),
    mix=lambda frames, mixes, output, *_: output,
    add_shortcut=lambda *_: None,
)
sys.modules["vidbench.kernels.decoder"] = kernels
# What a library prints must not get among the answers.
answers = os.fdopen(os.dup(1), "wb", buffering=0)
os.dup2(2, 1)
while select.select([sys.stdin], [], [], _IDLE_S)[0] and (line := sys.stdin.buffer.readline()):
    answers.write(msgspec.json.encode(answer(msgspec.json.decode(line, type=Question))) + b"\n")
