"""Answers the probe's questions about classes in a process that has diffusers loaded already."""

import msgspec

from runner.preflight import machine
from runner.preflight.interpreter import OWN_INTERPRETER
from runner.worker.probe import answer
from vidbench.pipelines.patching import patched


def answering_in_this_process():
    run_probe = machine._run_probe

    def ask(interpreter, question):
        if interpreter == OWN_INTERPRETER and question[0] not in ("machine", "hub-kernel"):
            return msgspec.json.encode(answer(*question))
        return run_probe(interpreter, question)

    return patched(machine, "_run_probe", ask)
