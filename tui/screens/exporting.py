"""The questions that lead from a comparison to a file."""

import asyncio
from datetime import datetime

from runner.results.analysis.comparison import Comparison
from runner.results.reports.exports.formats import export, format_for
from tui.screens.base import MainScreen
from tui.screens.dialogs import Ask, typed_path
from vidbench.errors import Refusal


async def export_to_file(screen: MainScreen, comparison: Comparison, format_name: str | None) -> None:
    """Without a format, the file's ending gives it."""
    question = (
        "Export to"
        if format_name
        else "Export Markdown with its charts to (or end it in .html for videos, .csv or .json)"
    )
    suggestion = f"comparison-{datetime.now():%m%d-%H%M%S}.{'csv' if format_name else 'md'}"
    path = await screen.app.push_screen_wait(Ask(question, typed_path, suggestion))
    if path is None or (path.is_file() and not await screen.confirm(f"Replace {path}?")):
        return
    try:
        await asyncio.to_thread(export, comparison, format_name or format_for(path), path)
    except Refusal as refusal:
        screen.complain(refusal)
    else:
        screen.tell(f"Wrote {path}")
