"""The points of each named shape, around the origin and one unit apart."""

import math

import numpy as np

from rtcontrol.interfaces.arrays import Array

# A 3×5 dot font. Each digit is the bit mask of one row, from the top; 4 is the left dot.
FONT = {
    "A": "25755", "B": "65656", "C": "34443", "D": "65556", "E": "74647", "F": "74644", "G": "34553", "H": "55755",
    "I": "72227", "J": "11152", "K": "55655", "L": "44447", "M": "57755", "N": "75555", "O": "25552", "P": "65644",
    "Q": "25573", "R": "65655", "S": "34216", "T": "72222", "U": "55557", "V": "55552", "W": "55775", "X": "55255",
    "Y": "55222", "Z": "71247", "0": "75557", "1": "26227", "2": "61247", "3": "61216", "4": "55711", "5": "74616",
    "6": "34757", "7": "71222", "8": "75757", "9": "75716", "+": "02720", "-": "00700", ".": "00002", " ": "00000",
}  # fmt: skip


def _centred(points: Array) -> Array:
    return np.asarray(points - (points.min(axis=0) + points.max(axis=0)) / 2)


def grid(count: int) -> Array:
    """A grid that is as square as possible, filled row by row."""
    row, column = np.divmod(np.arange(count), math.ceil(math.sqrt(count)))
    return _centred(np.column_stack([column, row]))


def line(count: int) -> Array:
    return _centred(np.column_stack([np.arange(count), np.zeros(count)]))


def circle(count: int) -> Array:
    turns = 2 * np.pi * np.arange(count) / count
    radius = 1 / (2 * math.sin(math.pi / max(count, 2)))
    return np.column_stack([radius * np.cos(turns), radius * np.sin(turns)])


def hexagon(count: int) -> Array:
    """Six corners, or else a close-packed patch: a centre and as many shells as the count fills."""
    if count == 6:
        return circle(6)
    corners, points, shell = circle(6), [np.zeros(2)], 1
    while len(points) < count:
        points += [shell * corners[side] + step * corners[(side + 2) % 6] for side in range(6) for step in range(shell)]
        shell += 1
    return np.array(points[:count])


def text(letters: str) -> Array:
    dots = [
        (4 * place + column, row)
        for place, letter in enumerate(letters.upper())
        for row, digit in enumerate(FONT[letter])
        for column in range(3)
        if int(digit) & (4 >> column)
    ]
    return _centred(np.array(dots, float))
