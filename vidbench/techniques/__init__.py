"""Each file here declares one technique. None of them imports torch until it is handed a pipeline."""

from __future__ import annotations

from typing import TYPE_CHECKING

from vidbench.discovery import classes_in
from vidbench.techniques.base import Loss, Technique

if TYPE_CHECKING:
    from vidbench.settings.catalogue import Model
    from vidbench.settings.schema import Settings

ALL_TECHNIQUES: list[type[Technique]] = classes_in(__name__, Technique)


def techniques_on(settings: Settings) -> list[Technique]:
    """In the order in which they are applied."""
    found = [technique(settings) for technique in ALL_TECHNIQUES]
    return sorted((technique for technique in found if technique.is_on), key=lambda technique: technique.stage)


def losses_of(settings: Settings, model: Model | None = None) -> list[Loss]:
    """Empty if these settings are exact."""
    return [loss for technique in techniques_on(settings) if (loss := technique.loss(model))]


def does_unknown_work(settings: Settings) -> bool:
    """A cache skips an unknown part of stock's work. So may a user's code, unless the check holds it to be exact."""
    is_held_exact = settings.check and not settings.check_limit
    return (settings.has_own_code and not is_held_exact) or any(loss.skips_steps for loss in losses_of(settings))
