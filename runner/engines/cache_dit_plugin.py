"""cache-dit changes a diffusers pipeline in its own process, so it runs as a plugin, with the timers and the audit."""

import importlib

from vidbench.pipelines.parts import Pipeline


def enable(pipeline: Pipeline) -> None:
    """DBCache with its defaults."""
    cache_dit = importlib.import_module("cache_dit")
    cache_dit.enable_cache(pipeline, cache_config=cache_dit.DBCacheConfig())
