"""The output check's three parts, around the options and the timed repeats. Rank 0 judges; all ranks take part."""

import gc
from contextlib import nullcontext

import torch

from runner import events
from runner.settings.plan import Plan
from runner.worker.attention.mesh import Mesh
from runner.worker.check.attention_probe import attention_output
from runner.worker.check.cases import make_cases, predictions
from runner.worker.check.decoding import decode_error
from runner.worker.check.reference import Reference, take_reference
from runner.worker.check.room import Room
from runner.worker.check.verdict import Findings, judge
from runner.worker.loading import Checkpoint
from runner.worker.measure.flops import counting_flops
from runner.worker.measure.passes import Output
from runner.worker.measure.timeline import Timeline
from runner.worker.models import FAMILIES
from runner.worker.models.family import Pipeline, transformers_of
from runner.worker.peers import Peers

# The check's prompts may need graphs of their own, and must not fall back to eager for lack of room.
_RECOMPILE_LIMIT = 64


class OutputCheck:
    """It keeps nothing on the device between its parts, so it adds nothing to the timed repeats' memory."""

    def __init__(self, plan: Plan, timeline: Timeline, peers: Peers, checkpoint: Checkpoint | None) -> None:
        self._peers, self._checkpoint = peers, checkpoint
        self._plan, self._settings, self._model, self._timeline = plan, plan.actual, plan.model, timeline
        self._device = timeline.device.torch
        self._reference: Reference | None = None
        self._attention_error: float | None = None
        self._obstacle = "" if plan.actual.check else "The check was turned off."
        if plan.actual.placement == "projected":
            self._obstacle = "A projection computes one rank's share, so it has no output to check."

    def run_stock(self, pipeline: Pipeline) -> None:
        """Also counts the arithmetic of a step, which the forward scope does even without the check."""
        if self._settings.placement == "projected" or (not self._settings.check and self._settings.scope != "forward"):
            return
        with self._timeline.during("reference"):
            if self._timeline.rank == 0 and not self._stock_fits(pipeline):
                self._obstacle = self._obstacle or "The stock transformer does not fit in this device's memory."
            self._obstacle = self._peers.exchange(self._obstacle)[0]

    def probe_attention(self, pipeline: Pipeline, mesh: Mesh | None) -> None:
        """Before compilation and graphs, which would hide the module from a hook."""
        module = FAMILIES[self._model.family].first_attention(transformers_of(pipeline)[0])
        if self._obstacle or module is None:
            return
        # A plugin may have compiled the model itself. FlexAttention has no usable eager form.
        is_flex = self._settings.attention_provider == "flex"
        with self._timeline.during("reference"), nullcontext() if is_flex else torch.compiler.set_stance("force_eager"):
            case = make_cases(self._settings, self._model, self._device)[0]
            with Room(pipeline, self._device):
                output = attention_output(module, lambda: case.run(pipeline), mesh)
            exact = self._reference.attention if self._reference else None
            if exact and output is not None and len(output) == len(exact.values):
                self._attention_error = exact.error_of(output)

    def finish(self, pipeline: Pipeline, output: Output) -> None:
        outcome = events.Checked("unchecked", self._obstacle)
        self._peers.meet()
        if not self._obstacle:
            with self._timeline.during("check"), torch._dynamo.config.patch(recompile_limit=_RECOMPILE_LIMIT):
                cases = make_cases(self._settings, self._model, self._device)
                configured = [predictions(case.run(pipeline)) for case in cases]
                if self._reference:
                    call = output.decode_call
                    decoding = (
                        decode_error(pipeline.vae, call, self._plan, self._device, self._checkpoint) if call else None
                    )
                    outcome = judge(
                        self._plan, self._reference, Findings(configured, self._attention_error, decoding, output)
                    )
        if self._timeline.rank == 0:
            self._timeline.send(outcome)

    def _stock_fits(self, pipeline: Pipeline) -> bool:
        try:
            cases = make_cases(self._settings, self._model, self._device)
            with Room(pipeline, self._device) as room:
                if self._settings.check:
                    self._reference = room.attempt(lambda: take_reference(pipeline, cases))
                    flops = self._reference.flops_per_step
                else:
                    with counting_flops(pipeline) as counts:
                        cases[0].run(pipeline)
                    flops = sum(counts)
        except torch.OutOfMemoryError:
            return False
        finally:
            gc.collect()  # A step that was ended by an exception leaves its tensors in a cycle.
        self._timeline.send(events.Observed(facts={"flops_per_step": flops}))
        return True
