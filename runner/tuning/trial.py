"""A candidate with what has been measured of it."""

import math
from dataclasses import dataclass, field

from runner.faults import Fault
from runner.results.analysis.entry import Entry
from runner.results.store.result import Result
from runner.tuning.goal import Goal
from runner.tuning.options import LOSSY, WAYS_TO_SKIP
from runner.tuning.space import Candidate


@dataclass(frozen=True)
class Measured:
    result: Result
    wall_s: float


@dataclass
class Trial:
    candidate: Candidate
    screen: Measured | None = None
    full: Measured | None = None
    # Further runs in full, to settle a tie.
    rounds: list[Result] = field(default_factory=list)
    psnr_db: float | None = None
    # The run on the videos that were held back, and its worst one.
    proof: Measured | None = None
    held_back_psnr_db: float | None = None
    # What the output check is expected to add, where the screening had none.
    missing_check_s: float = 0.0
    # What auditing the steps that the screening left out is expected to add.
    missing_audit_s: float = 0.0
    # Why it was not run in full.
    passed_over: str = ""

    @property
    def latest(self) -> Result:
        """A run in full that was cut short says less than its screening."""
        use_full = self.full and (self.full.result.status != "cancelled" or not self.screen)
        measured = self.full if use_full else self.screen
        assert measured is not None
        return measured.result

    @property
    def entry(self) -> Entry:
        return Entry([self.latest, *self.rounds])

    @property
    def is_confirmed(self) -> bool:
        return self.full is not None and self.full.result.status != "cancelled"

    @property
    def total_s(self) -> float:
        """Of one whole video: measured, or scaled up from the screening's steps."""
        run = self.latest
        if run.status != "ok" or run.total_s is None or run.denoise_s is None:
            return math.inf
        if self.rounds:
            return self.entry.mean(lambda one: one.total_s) or math.inf
        return run.total_s + run.denoise_s * (
            self.candidate.plan.actual.num_inference_steps / int(run.asked.num_inference_steps) - 1
        )

    @property
    def gpu_s(self) -> float:
        """For one video."""
        settings = self.candidate.plan.actual
        return self.total_s * settings.world_size / settings.batch_size

    @property
    def lossy_options(self) -> frozenset[str]:
        return self.candidate.options & {*LOSSY, *WAYS_TO_SKIP}

    @property
    def worst_psnr_db(self) -> float | None:
        return min((db for db in (self.psnr_db, self.held_back_psnr_db) if db is not None), default=None)

    def cost_in_full_s(self, repeats: int) -> float:
        measured = self.screen or self.full
        assert measured is not None
        passes = max(repeats, len(self.candidate.plan.requests))
        check_s = self.missing_check_s + self.missing_audit_s
        return measured.wall_s - sum(measured.result.repeat_s["total"]) + check_s + passes * self.total_s

    def shortfall(self, goal: Goal) -> str:
        if (problem := goal.shortfall(self.latest)) or goal.min_psnr_db is None or not self.is_confirmed:
            return problem
        if self.psnr_db is None:
            return "has no PSNR, for lack of a reference"
        if self.psnr_db < goal.min_psnr_db:
            return f"has {self.psnr_db:.1f} dB, and the limit is {goal.min_psnr_db:g} dB"
        if self.proof and self.held_back_psnr_db is None:
            return "could not be tried on the videos held back"
        if self.held_back_psnr_db is not None and self.held_back_psnr_db < goal.min_psnr_db:
            return f"has only {self.held_back_psnr_db:.1f} dB on the videos held back"
        return ""

    def phase_short_of_memory(self, goal: Goal) -> str | None:
        run = self.latest
        if run.error:
            return (
                ("decode" if run.error.phase == "decode" else "denoise")
                if run.error.fault is Fault.OUT_OF_MEMORY
                else None
            )
        if run.status != "ok" or not goal.is_too_large(run.footprint_bytes):
            return None
        # What the allocator has reserved in denoising is left over from the decode before it.
        overhead = run.peak_footprint_bytes - (run.peak_reserved_bytes or 0) if run.peak_footprint_bytes else 0
        denoising = run.peak_denoise_memory_bytes and run.peak_denoise_memory_bytes + overhead
        return "denoise" if goal.is_too_large(denoising) else "decode"
