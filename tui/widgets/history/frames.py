"""One moment of a scene's videos, side by side, in half blocks."""

from itertools import zip_longest

import numpy as np
from PIL import Image
from rich.color import Color
from rich.console import RenderableType
from rich.style import Style
from rich.text import Text

from runner.results.analysis.comparison import Comparison
from runner.results.analysis.scenes import Scene, scenes_of
from runner.results.reports.terminal import plain
from runner.results.text import number
from tui.widgets.history.drawings import captions

_LEAST_FRAME_CELLS = 24
# Steps of the arrow keys through a long video.
_MOST_STEPS = 24


class FrameViewer:
    """Each scene opens at its worst frame."""

    def __init__(self, comparison: Comparison) -> None:
        self.scenes = scenes_of(comparison)
        self._captions = dict(zip(comparison.names, captions(comparison), strict=True))
        self._at, self._moved = 0, 0

    def turn(self, places: int) -> None:
        self._at, self._moved = (self._at + places) % len(self.scenes), 0

    def slide(self, places: int) -> None:
        self._moved += places

    def draw(self, width: int, height: int) -> tuple[RenderableType, str]:
        """With a line that says where in the videos that is."""
        scene = self.scenes[self._at]
        if (videos := scene.frames()) is None:
            return plain(f"The frames of {scene.key} cannot be read."), ""
        count = len(videos[0])
        frame = (round(scene.worst_place * (count - 1)) + self._moved * max(count // _MOST_STEPS, 1)) % count
        place = f"frame {frame + 1} of {count}{', the worst' if scene.worst and not self._moved else ''}; ← → move"
        heading = plain((f"{self._at + 1} of {len(self.scenes)}: " if len(self.scenes) > 1 else "") + str(scene.key))
        heading.truncate(width, overflow="ellipsis")
        lines = [heading, *self._side_by_side(scene, [video[frame] for video in videos], width, height - 1)]
        return Text("\n", no_wrap=True).join(lines), place + ("; , . other prompts" if len(self.scenes) > 1 else "")

    def _side_by_side(self, scene: Scene, frames: list[np.ndarray], width: int, height: int) -> list[Text]:
        """As large as lets them stand next to each other."""
        across = max(min(len(frames), width // _LEAST_FRAME_CELLS), 1)
        cells, pictures, lines = max((width + 1) // across - 1, 1), [], []
        for take, frame in zip(scene.takes, frames, strict=True):
            letter, _, name = self._captions[take.row.name].partition(" ")
            score = f"{number(take.score.psnr_db)} dB " if take.score else ""
            pictures.append([plain(f"{letter} {score}{name}", "bold"), *_half_blocks(frame, cells, height - 1)])
        for start in range(0, len(pictures), across):
            for parts in zip_longest(*pictures[start : start + across], fillvalue=Text()):
                for part in parts:
                    part.truncate(cells, overflow="ellipsis", pad=True)
                lines.append(Text(" ").join(parts))
        return lines


def _half_blocks(frame: np.ndarray, cells: int, lines: int) -> list[Text]:
    """A cell is two pixels, one above the other."""
    picture = Image.fromarray(np.asarray(frame, np.uint8)).convert("RGB")
    scale = min(cells / picture.width, 2 * max(lines, 1) / picture.height)
    size = max(int(picture.width * scale), 1), max(int(picture.height * scale) // 2 * 2, 2)
    pixels = np.asarray(picture.resize(size)).tolist()
    return [
        Text.assemble(
            *(("▀", Style.from_color(Color.from_rgb(*a), Color.from_rgb(*b))) for a, b in zip(*pair, strict=True))
        )
        for pair in zip(pixels[::2], pixels[1::2], strict=True)
    ]
