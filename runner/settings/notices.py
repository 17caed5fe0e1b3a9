"""What a user is told before a run, and what its result keeps saying."""

from collections.abc import Iterator

from runner.settings.catalogue import Model
from runner.settings.families import DATA_DEPENDENT_CACHES, GENERIC, TRAITS
from runner.settings.machine import Machine
from runner.settings.plan import Substitution
from runner.settings.schema import Settings
from runner.settings.values import as_text

CHANGES_NOTHING = "changes nothing"


def notices(
    asked: Settings, actual: Settings, model: Model, substituted: tuple[Substitution, ...], machine: Machine
) -> Iterator[str]:
    if actual.size == "tiny":
        opening = "Running" if machine.accelerator or machine.unusable_gpu else "No GPU here, so running"
        yield (
            f"{opening} the tiny size: a miniature of {model.title} with random weights on the "
            f"{actual.device.upper()}. Its figures say nothing about the real model."
        )
    elif actual.weights == "random":
        yield "Random weights: the arithmetic of a step is real, the text encoder is left out."
    if substituted:
        changes = (f"{change.setting} {as_text(change.asked)} → {as_text(change.used)}" for change in substituted)
        yield f"Substituted, for lack of CUDA: {', '.join(changes)}."
    if asked.attention_provider == "auto":
        yield f"attention_provider auto chose {actual.attention_provider}."
    if actual.placement == "shared":
        yield "All ranks share one GPU: the output is right, the times say nothing about scaling."
    if actual.placement == "projected":
        yield (
            f"A projection: one of {actual.world_size} ranks runs, and its traffic is costed at "
            f"{actual.link_bandwidth:g} GB/s. The output is not checked."
        )
    if machine.nodes.rank:
        yield f"This is node {machine.nodes.rank} of {machine.nodes.count}. Node 0 has the figures."
    if actual.scope == "forward" and actual.guided:
        yield "A step is both guidance passes. Add --guidance_scale 1 to time a single one."
    if actual.step_cache in DATA_DEPENDENT_CACHES and actual.weights == "random":
        yield f"step_cache {actual.step_cache} skips by the data, so with random weights its speed-up means nothing."
    yield from _about_the_model(actual, model)


def _about_the_model(actual: Settings, model: Model) -> Iterator[str]:
    traits = TRAITS[model.family]
    if model.family == GENERIC:
        yield f"{model.pipeline.class_name} is of no known family: preflight cannot tell whether it rounds this shape."
    if model.image == "required" and not actual.image:
        yield "No image was given, so the video starts from a made-up one."
    if actual.scalar_timestep and not model.pipeline.config.get("expand_timesteps"):
        yield f"{model.title} passes one timestep a sample already; scalar_timestep {CHANGES_NOTHING}."
    if actual.guidance == "batched" and traits.batches_guidance:
        yield f"{model.title} batches its guidance passes already; guidance = batched {CHANGES_NOTHING}."
    for name in ("trim_context", "share_first_attention"):
        if getattr(actual, name) and not traits.cross_attention:
            yield f"{model.title} has text and video in one attention; {name} {CHANGES_NOTHING}."
    if actual.vae_dtype == model.vae_dtype(actual):
        yield f"{model.title} decodes in {actual.vae_dtype} already; vae_dtype {CHANGES_NOTHING}."
    is_masked = traits.pads_joint_attention and not actual.trim_text and actual.scope != "attention"
    if is_masked and actual.attention_provider != "stock":
        yield f"{actual.attention_provider} gets only the valid keys, in place of the dense mask. The padding stays."
