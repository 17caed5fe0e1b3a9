"""Which releases of diffusers the workers can use."""

from packaging.version import Version

from vidbench.errors import Refusal

# The attention processors follow the signatures of this release's blocks.
TESTED_DIFFUSERS = (0, 43)
_TESTED_TEXT = ".".join(map(str, TESTED_DIFFUSERS))


def check_diffusers(version: str | None) -> None:
    if version and Version(version).release[:2] < TESTED_DIFFUSERS:
        raise Refusal(
            f"The workers import diffusers {version}, and vidbench needs {_TESTED_TEXT} or later: older ones can "
            f"compute in float32 whatever dtype says. Run `pip install 'diffusers>={_TESTED_TEXT}'`, or rebase."
        )


def untested_diffusers(version: str | None, is_checkout: bool) -> str:
    """In words, or empty if it is the release that vidbench is tested with."""
    if version and (is_checkout or Version(version).is_prerelease or Version(version).local):
        return f"diffusers {version} is a development branch, and vidbench is tested with release {_TESTED_TEXT}."
    if version and Version(version).release[:2] > TESTED_DIFFUSERS:
        return f"diffusers {version} is newer than release {_TESTED_TEXT}, with which vidbench is tested."
    return ""
