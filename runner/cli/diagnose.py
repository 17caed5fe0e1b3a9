"""Time a model's attention at its real shapes: with and without its mask and padding, and with each kernel here."""

from runner.cli.flags import Parser, overrides_from
from runner.cli.run import add_run_flags, start
from vidbench.errors import Refusal


def main(words: list[str]) -> int:
    arguments = add_run_flags(Parser("diagnose-attention", __doc__)).parse(words)
    overrides = overrides_from(arguments)
    if overrides.setdefault("scope", "attention") != "attention":
        raise Refusal("diagnose-attention is a scope of its own. Leave --scope out.")
    return start(arguments, overrides)
