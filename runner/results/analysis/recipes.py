"""Why two runs of one workload were never meant to make the same video."""

from pathlib import Path

from runner.results.store.result import Result
from vidbench.families import family_named
from vidbench.settings.declaring import Agreement
from vidbench.settings.loras import read_lora
from vidbench.settings.merging import SEVERAL_FOR_ONE
from vidbench.settings.prompts import Request
from vidbench.settings.schema import LORA_SETTINGS, SCHEDULE_ARGUMENTS, SETTINGS, TRANSFORMER_FILES

# Other ways to the same video. Runs that differ only in these are rivals.
RECIPE = (
    *("num_inference_steps", "scheduler", "flow_shift", "guidance_scale", "guidance_scale_2"),
    *(*LORA_SETTINGS, *TRANSFORMER_FILES, *SCHEDULE_ARGUMENTS),
)


def recipe_difference(baseline: Result, run: Result) -> list[str]:
    return [name for name in reasons_to_differ(baseline, run) if name in RECIPE]


def reasons_to_differ(baseline: Result, run: Result) -> list[str]:
    def facts(result: Result) -> dict[str, object]:
        found: dict[str, object] = {}
        for name, setting in SETTINGS.items():
            if setting.agreement is Agreement.OUTPUTS and name not in SEVERAL_FOR_ONE:
                value = getattr(result.asked, name)
                found[name] = Path(value).name if setting.form == "file" else value
        found |= {name: {getattr(one, name) for one in result.requests} for name in Request._fields}
        # Many LoRAs and transformers have the same file name, and one file may have many.
        hashes = result.environment.get("files", {})
        found |= {name: hashes.get(name, found[name]) for name in TRANSFORMER_FILES}
        for name in LORA_SETTINGS:
            loras = map(read_lora, getattr(result.asked, name))
            found[name] = [
                (hashes.get(f"{name} {at}", one.source), hashes.get(f"{name} {at} config"), one.strength)
                for at, one in enumerate(loras, 1)
            ]
        found |= {name: result.asked.pipeline_args.get(name) for name in SCHEDULE_ARGUMENTS}
        if not family_named(result.facts.family).traits.reads_fps:
            del found["fps"]
        if result.asked.weights == "random":
            found["the device or dtype that drew the random weights"] = (result.cards[:1], result.facts.dtype)
        return found | {"model": result.facts.model}

    ours, theirs = facts(run), facts(baseline)
    differing = [name for name in ours if name in theirs and ours[name] != theirs[name]]
    if set(differing) <= set(RECIPE) and set(run.requests) != set(baseline.requests):
        differing.append("the rows of their prompts")
    return differing
