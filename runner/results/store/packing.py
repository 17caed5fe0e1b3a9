"""Runs as one zip file, to take to another machine."""

import re
import shutil
import tempfile
import zipfile
import zlib
from pathlib import Path

from runner.results.store.folders import holds_run, open_run
from runner.results.store.journal import is_alive
from vidbench.errors import Refusal
from vidbench.home import home, replacing, runs_folder
from vidbench.settings.sizes import size_text

MOST_FILES = 200_000
# A run's folder, at most one folder in that, and a file. No name starts with a dot.
_INSIDE_A_RUN = re.compile(r"\w[\w.-]*(/\w[\w .()+-]*){1,2}")


def pack(folders: list[Path], path: Path) -> None:
    if going := [folder.name for folder in folders if is_alive(folder)]:
        raise Refusal(f"{going[0]} has not ended. Wait for it, or stop it.")
    try:
        with replacing(path) as file, zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
            for folder in folders:
                run_id = open_run(folder).id
                for member in sorted(folder.rglob("*")):
                    name = f"{run_id}/{member.relative_to(folder)}"
                    if member.is_file() and not member.is_symlink() and _INSIDE_A_RUN.fullmatch(name):
                        archive.write(member, name)
    except OSError as error:
        raise Refusal(f"{path} cannot be written: {error.strerror}.") from None


def unpack(path: Path, most_bytes: int) -> tuple[list[str], list[str]]:
    """The ids that were added, and those that were here already and are left as they were. A refusal adds none."""
    try:
        runs_folder().mkdir(parents=True, exist_ok=True)
        with zipfile.ZipFile(path) as archive, tempfile.TemporaryDirectory(prefix=".unpack-", dir=home()) as staging:
            # zipfile makes no links, and reads no more of a member than its stated size.
            archive.extractall(staging, _checked_members(archive, most_bytes))
            folders = sorted(Path(staging).iterdir())
            for folder in folders:
                if not holds_run(folder) or open_run(folder).id != folder.name:
                    raise Refusal(f"{folder.name} in {path} is not a run's folder.")
            known = [folder.name for folder in folders if (runs_folder() / folder.name).exists()]
            for folder in [folder for folder in folders if folder.name not in known]:
                shutil.move(folder, runs_folder() / folder.name)
    except OSError as error:
        raise Refusal(f"{path} cannot be unpacked: {error.strerror}.") from None
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:
        raise Refusal(f"{path} is not a whole file of packed runs: {error}.") from None
    return [folder.name for folder in folders if folder.name not in known], known


def _checked_members(archive: zipfile.ZipFile, most_bytes: int) -> list[zipfile.ZipInfo]:
    members = [member for member in archive.infolist() if not member.is_dir()]
    if not 0 < len(members) <= MOST_FILES:
        raise Refusal(f"{archive.filename} has {len(members):,} files, and may have 1 to {MOST_FILES:,}.")
    if outside := [member.filename for member in members if not _INSIDE_A_RUN.fullmatch(member.filename)]:
        raise Refusal(f"{archive.filename} has a path outside a run's folder: {outside[0]!r:.200}.")
    if (size := sum(member.file_size for member in members)) > most_bytes:
        limit = f"the limit of {size_text(most_bytes)}"
        raise Refusal(f"{archive.filename} unpacks to {size_text(size)}, over {limit}. --max-size raises it.")
    return members
