"""The prompts and seeds of a run."""

import hashlib
import textwrap
from collections.abc import Iterator, Sequence
from pathlib import Path

from msgspec.structs import replace

from runner.preflight.prompt_files import PromptFile, read_prompts
from runner.redaction import holds_secret
from vidbench.errors import Refusal, shortened
from vidbench.settings.media import read_image
from vidbench.settings.merging import SEVERAL_FOR_ONE
from vidbench.settings.model import Model
from vidbench.settings.prompts import MOST_REQUESTS, Request, Row, each_request
from vidbench.settings.schema import Settings
from vidbench.settings.values import Values
from vidbench.techniques import losses_of
from vidbench.techniques.vae_tiling import TILING

_SHOWN_PROMPTS, _SHOWN_CHARACTERS = 3, 50


def prompts_of(settings: Settings, overrides: Values) -> PromptFile:
    for several, one in SEVERAL_FOR_ONE.items():
        if overrides.get(several) and one in overrides:
            raise Refusal(f"{several} takes the place of {one}, and both are given. Keep one.")
    file = read_prompts(settings.prompts) if settings.prompts else PromptFile((Row(settings.prompt),))
    requests = requests_for(settings, file.rows)
    if len(requests) > MOST_REQUESTS:
        raise Refusal(
            f"These prompts and seeds make {len(requests):,} pairs, over the limit of {MOST_REQUESTS:,}. Split them."
        )
    texts = "\n".join(f"{row.prompt}\n{row.negative_prompt or ''}" for row in file.rows)
    if settings.prompts and holds_secret(texts):
        raise Refusal(f"The prompts are stored with the result, and {settings.prompts} seems to hold a secret.")
    if len({bool(one.image) for one in requests}) > 1:
        raise Refusal(
            f"Only some rows of {settings.prompts} have a picture. Give each one, or add --image for the rest."
        )
    return file


def requests_for(settings: Settings, rows: Sequence[Row]) -> list[Request]:
    return each_request(rows, settings.seeds or [settings.seed], settings.negative_prompt, settings.image)


def as_first_request(settings: Settings, requests: list[Request]) -> Settings:
    """With a negative prompt if any request has one, so that a model which takes none is found out."""
    first = requests[0]
    negative_prompt = first.negative_prompt or next(
        (one.negative_prompt for one in requests if one.negative_prompt), ""
    )
    return replace(settings, prompt=first.prompt, negative_prompt=negative_prompt, image=first.image)


def with_requests(settings: Settings, requests: list[Request], model: Model) -> Settings:
    """The warm-up and the check take the seeds above `seed`, so that is the largest one."""
    settings = as_first_request(settings, requests)
    losses = set(losses_of(settings, model)) - {TILING}  # Some models' stock presets cannot do without tiles.
    is_exact = not (losses or settings.check_limit or settings.placement == "projected")
    return replace(
        settings,
        seed=max(one.seed for one in requests),
        repeats=max(settings.repeats, len(requests)),
        yardsticks=settings.yardsticks and is_exact,
    )


def rows_to_store(rows: Sequence[Row]) -> tuple[Row, ...]:
    """A picture goes by its name and its content, which are the same on another machine."""
    labels = {image: _label(image) for image in {row.image for row in rows} if image}
    return tuple(replace(row, image=labels[row.image]) if row.image else row for row in rows)


def about_the_file(settings: Settings, file: PromptFile) -> Iterator[str]:
    if not settings.prompts:
        return
    name, count = Path(settings.prompts).name, len(file.rows)
    shown = [f'"{shortened(row.prompt, _SHOWN_CHARACTERS)}"' for row in file.rows[:_SHOWN_PROMPTS]]
    more = ", …" if count > _SHOWN_PROMPTS else "."
    yield f"{name} has {count:,} {'prompt' if count == 1 else 'prompts'}: {', '.join(shown)}{more}"
    if file.unused_fields:
        yield f"These fields of {name} are not used: {textwrap.shorten(', '.join(file.unused_fields), 200)}."
    if settings.seeds and any(row.seed is not None for row in file.rows):
        yield f"The rows of {name} that have a seed run with that one, and not with seeds."


def _label(image: str) -> str:
    read_image(image)
    return f"{Path(image).name} ({hashlib.sha256(Path(image).read_bytes()).hexdigest()[:8]})"
