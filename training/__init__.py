"""Trains `shapes`, a small Wan model of coloured shapes that move. It is not part of the wheel."""
