"""Say whether a preset fits a card, and what would make it fit. It needs no GPU, and downloads no weights."""

import shlex

from runner.card_models import card_named
from runner.cli.flags import Parser, add_setting_flags, overrides_from
from runner.cli.output import ExitStatus, print_json, print_rich, say
from runner.preflight.fitting import Fitter, Fitting, machine_with
from runner.preflight.machine import Machine, probe_machine
from runner.results.reports.report import Report, Section
from runner.results.reports.terminal import draw_report, draw_table
from runner.results.table import Table
from runner.results.text import gib
from vidbench.errors import Refusal
from vidbench.settings.consent import ask_for_consent
from vidbench.settings.declaring import MAX_RANKS
from vidbench.settings.hardware import Gpu
from vidbench.settings.merging import stated_ranks
from vidbench.settings.presets import DEFAULT_PRESET, load_preset
from vidbench.settings.sizes import size_text
from vidbench.settings.values import as_flags

_WORTH_SAYING = 1.05


def main(words: list[str]) -> int:
    parser = Parser(
        "fit", __doc__, usage="%(prog)s --preset NAME_OR_FILE --card NAME [--cards N] [--SETTING VALUE ...]"
    )
    parser.add_argument("--preset", action="append", metavar="NAME_OR_FILE", help="may be repeated")
    parser.add_argument(
        "--card", action="append", metavar="NAME", help="such as 'RTX 4090' or 24GB; may be repeated; default: this one"
    )
    parser.add_argument("--cards", type=int, metavar="N", help="how many of them; default: the preset's ranks")
    parser.add_json_flag()
    add_setting_flags(parser)
    arguments = parser.parse(words)
    if arguments.cards is not None and not (arguments.card and 1 <= arguments.cards <= MAX_RANKS):
        raise Refusal(f"--cards takes a number from 1 to {MAX_RANKS}, and needs --card.")
    presets, overrides = list(map(load_preset, arguments.preset or [DEFAULT_PRESET])), overrides_from(arguments)
    cards: list[Gpu | None] = [card_named(name) for name in arguments.card] if arguments.card else [None]
    is_alone, rows = len(presets) * len(cards) == 1, []
    for preset in presets:
        ask_for_consent(preset.run_code)
        for card in cards:
            count = arguments.cards or stated_ranks([*preset.layers, overrides])
            machine = machine_with(card, count) if card else _this_machine()
            where = machine.gpus[0].name if len(machine.gpus) == 1 else f"{len(machine.gpus)} × {machine.gpus[0].name}"
            try:
                fitter = Fitter(preset, overrides, machine)
            except Refusal as refusal:
                if is_alone:
                    raise
                say(f"Skipped {preset.name} on {where}: {refusal}")
                continue
            found, ways = fitter.as_given, fitter.suggestions()
            if arguments.json:
                suggestions = [_as_json(one) | {"settings": one.changes, "flags": _flags(one)} for one in ways]
                print_json({"preset": preset.name, "card": where, **_as_json(found), "suggestions": suggestions})
            elif is_alone:
                print_rich(draw_report(_report(preset.name, where, found, ways)))
            else:
                rows.append([preset.name, where, gib(found.needed.needed_bytes), *_in_short(found, ways)])
    if rows:
        print_rich(draw_table(Table(["Preset", "Card", "As it is, GiB", "Fits", "Host, GiB"], rows)))
    return ExitStatus.OK


def _this_machine() -> Machine:
    if not (machine := probe_machine()).gpus:
        raise Refusal("This machine has no GPU. Name a card, as in --card 'RTX 4090' or --card 24GB.")
    return machine


def _as_json(found: Fitting) -> dict[str, object]:
    return {
        "fits": found.fits,
        "footprint_bytes": found.needed.footprint_on(found.room_bytes),
        "needed_bytes": found.needed.needed_bytes,
        "phases": found.needed.needs,
        "room_bytes": found.room_bytes,
        "host_bytes": found.host_bytes,
        "world_size": found.ranks,
        "losses": found.losses,
    }


def _flags(way: Fitting) -> str:
    return shlex.join(as_flags(way.changes))


def _in_short(found: Fitting, ways: list[Fitting]) -> list[str]:
    if not ways:
        return [{True: "yes", False: "no", None: "its weights do"}[found.fits], gib(found.host_bytes)]
    return [f"with {_flags(ways[0])}{' (lossy)' * (ways[0].losses != found.losses)}", gib(ways[0].host_bytes)]


def _report(name: str, where: str, found: Fitting, ways: list[Fitting]) -> Report:
    needed, room = found.needed, size_text(found.room_bytes)
    verdict = {True: "fits", False: "does not fit", None: "may fit"}[found.fits]
    if found.fits is False and needed.least_bytes <= found.room_bytes:
        verdict = "is not sure to fit"
    lead = [f"{name} {verdict} {where}: a rank needs about {size_text(needed.needed_bytes)}, and has {room}."]
    if (held := needed.footprint_on(found.room_bytes)) > _WORTH_SAYING * needed.needed_bytes:
        lead.append(f"With that much room, it will hold about {size_text(held)}.")
    lead.append(f"The host needs about {size_text(found.host_bytes)}.")
    if not needed.activations:
        lead.append("This pipeline is of no known family, so only its weights are counted.")
    if found.fits is False and not ways:
        lead.append("No setting makes it fit. Try fewer frames or pixels, or more cards with --cards.")
    phases = [
        [phase, gib(needed.weights[phase]), gib(needed.activations.get(phase)), gib(size)]
        for phase, size in needed.needs.items()
    ]
    changes = [
        [
            _flags(way),
            gib(way.needed.needed_bytes),
            gib(way.host_bytes),
            "exact" if way.losses == found.losses else "lossy",
        ]
        for way in ways
    ]
    return Report(
        "vidbench fit",
        lead,
        [
            Section("", Table(["Phase", "Weights, GiB", "Activations, GiB", "Needs, GiB"], phases)),
            Section("It would fit with", Table(["Add", "GiB", "Host, GiB", "Change"], changes) if ways else None),
        ],
    )
