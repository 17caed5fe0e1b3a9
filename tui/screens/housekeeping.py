"""Labels, annotates, packs and deletes stored runs."""

import asyncio
from collections.abc import Callable
from functools import partial
from pathlib import Path

from runner.results.store.folders import delete_run
from runner.results.store.journal import is_alive
from runner.results.store.packing import pack
from runner.results.store.pruning import bulky_files, bytes_of, prune
from runner.results.text import byte_size
from tui.screens.base import MainScreen
from tui.screens.dialogs import Ask
from vidbench.errors import counted

_NAMES_SHOWN = 8


async def annotate(screen: MainScreen, question: str, current: str, store: Callable[[str], None]) -> None:
    typed = await screen.app.push_screen_wait(Ask(f"{question}; empty removes it", str, current))
    if typed is not None:
        await _change_runs(screen, [partial(store, typed)])


async def pack_runs(screen: MainScreen, folders: list[Path]) -> None:
    question = Ask(f"File for {counted(len(folders), 'packed run')}", Path, "runs.zip")
    if (typed := await screen.app.push_screen_wait(question)) is None:
        return
    if await screen.write_file(partial(pack, folders, path := typed.expanduser())):
        screen.tell(f"Wrote {path}. `vidbench unpack` opens it on another machine.")


async def delete(screen: MainScreen, names: dict[Path, str]) -> None:
    lines = [f"  {folder.name}  {name}" for folder, name in names.items()]
    lines[_NAMES_SHOWN:] = ["  …"] if len(lines) > _NAMES_SHOWN else []
    if await screen.confirm("\n".join([f"Delete {counted(len(names), 'run')} for good?", *lines])):
        await _change_runs(screen, [partial(delete_run, folder) for folder in names])
        for folder in names:
            screen.bench.follower.forget(folder)


async def prune_runs(screen: MainScreen, folders: list[Path]) -> None:
    ended = [folder for folder in folders if not is_alive(folder)]
    if not (size := sum(bytes_of(bulky_files(folder)) for folder in ended)):
        screen.tell("There is nothing to free.")
    elif await screen.confirm(
        f"Remove {byte_size(size)} of frames and latents from {', '.join(folder.name for folder in ended)}? "
        "Times, verdicts and videos stay, but quality can no longer be compared."
    ):
        await _change_runs(screen, [partial(prune, folder) for folder in ended])


async def _change_runs(screen: MainScreen, changes: list[Callable[[], None]]) -> None:
    for change in changes:
        with screen.showing_refusals():
            await asyncio.to_thread(change)
    await asyncio.to_thread(screen.bench.list_runs)
