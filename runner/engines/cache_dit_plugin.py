"""cache-dit changes a diffusers pipeline in its own process, so it runs as a plugin, with the timers and the audit."""

import importlib
from typing import Any

from vidbench.pipelines.parts import Pipeline

_SCHEDULED_STEPS, _MOST_STEPS = 30, 1000


def enable(pipeline: Pipeline) -> None:
    """DBCache with its defaults, where the data decides which steps are skipped."""
    _enable(pipeline)


def enable_by_schedule(pipeline: Pipeline) -> None:
    """Its default schedule for 30 steps, so that random weights skip as many as trained ones."""
    mask = importlib.import_module("cache_dit").steps_mask(total_steps=_SCHEDULED_STEPS)
    # It would skip every step past the mask's end.
    mask += [1] * _MOST_STEPS
    _enable(pipeline, steps_computation_mask=mask, steps_computation_policy="static", max_warmup_steps=mask.index(0))


def _enable(pipeline: Pipeline, **settings: Any) -> None:
    cache_dit = importlib.import_module("cache_dit")
    cache_dit.set_compile_configs()
    cache_dit.enable_cache(pipeline, cache_config=cache_dit.DBCacheConfig(**settings))
