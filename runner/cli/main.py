"""The headless program: picks the command, and turns a refusal into a message and exit status 2."""

import io
import sys
from collections.abc import Sequence

from runner.cli import (
    calibrate,
    cancel,
    compare,
    diagnose,
    doctor,
    fit,
    load_test,
    note,
    packing,
    presets,
    prune,
    run,
    runs,
    show,
    trend,
    trust,
    tune,
    watch,
)
from runner.cli.output import ExitStatus, discard, say
from vidbench.errors import Refusal, nearest

COMMANDS = {
    "presets": presets.main,
    "fit": fit.main,
    "runs": runs.main,
    "show": show.main,
    "compare": compare.main,
    "trend": trend.main,
    "note": note.main,
    "pack": packing.pack_main,
    "unpack": packing.unpack_main,
    "trust": trust.main,
    "prune": prune.main,
    "tune": tune.main,
    "calibrate": calibrate.main,
    "load-test": load_test.main,
    "watch": watch.main,
    "cancel": cancel.main,
    "doctor": doctor.main,
    "diagnose-attention": diagnose.main,
}


def main(argv: Sequence[str] | None = None) -> int:
    words = list(sys.argv[1:] if argv is None else argv)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")  # JSON, TOML and Markdown are, whatever the locale.
    try:
        _check_encoding(words)
        if not words or words[0].startswith("-"):
            return run.main(words)
        if words[0] not in COMMANDS:
            hint = nearest(words[0], COMMANDS, f"To run a preset, write --preset {words[0]}.")
            raise Refusal(f"There is no command {words[0]!r}. {hint}")
        return COMMANDS[words[0]](words[1:])
    except Refusal as refusal:
        say(f"vidbench: {refusal}")
        return ExitStatus.REFUSED
    except KeyboardInterrupt:
        return ExitStatus.INTERRUPTED
    except BrokenPipeError:
        discard(sys.stdout)  # The reader, such as `head`, has had enough.
        return ExitStatus.OK


def _check_encoding(words: list[str]) -> None:
    for word in words:
        try:
            word.encode()
        except UnicodeEncodeError:
            raise Refusal(f"The argument {word!a:.80} is not UTF-8 text. Check the terminal's encoding.") from None
