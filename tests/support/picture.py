"""Paints a terminal's cells into a PNG, which looks the same in every viewer."""

from pathlib import Path

import matplotlib
from PIL import Image, ImageDraw, ImageFont
from rich.cells import cell_len
from rich.style import Style

WIDTH, HEIGHT = 9, 17
FONTS = Path(matplotlib.get_data_path(), "fonts", "ttf")
BRAILLE_BITS = {
    0x01: (0, 0),
    0x02: (0, 1),
    0x04: (0, 2),
    0x40: (0, 3),
    0x08: (1, 0),
    0x10: (1, 1),
    0x20: (1, 2),
    0x80: (1, 3),
}


def paint(lines, columns, path):
    """`lines` hold rich segments."""
    regular, bold = (ImageFont.truetype(FONTS / f"DejaVuSansMono{face}.ttf", 15) for face in ("", "-Bold"))
    picture = Image.new("RGB", (columns * WIDTH, len(lines) * HEIGHT))
    draw = ImageDraw.Draw(picture)
    for row, line in enumerate(lines):
        x, y = 0, row * HEIGHT
        for text, style, _ in line:
            style = style or Style()
            ink = style.color.get_truecolor() if style.color else (220, 220, 220)
            paper = style.bgcolor.get_truecolor(foreground=False) if style.bgcolor else (0, 0, 0)
            ink, paper = (paper, ink) if style.reverse else (ink, paper)
            ink = tuple((2 * a + b) // 3 for a, b in zip(ink, paper, strict=True)) if style.dim else ink
            draw.rectangle((x, y, x + cell_len(text) * WIDTH, y + HEIGHT), paper)
            for character in text:
                if 0 <= (pattern := ord(character) - 0x2800) < 0x100:
                    for across, down in (place for bit, place in BRAILLE_BITS.items() if pattern & bit):
                        left, top = x + 1 + 4 * across, y + 1 + 4 * down
                        draw.rectangle((left, top, left + 2, top + 2), ink)
                else:
                    draw.text((x, y - 1), character, ink, bold if style.bold else regular)
                x += cell_len(character) * WIDTH
    picture.save(path, optimize=True)
