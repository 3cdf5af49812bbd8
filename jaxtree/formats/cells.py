"""Columns of numbers, from the text that programs and spreadsheets write for them."""

import re
import unicodedata

import numpy as np

from jaxtree.formats.buffers import Buffer
from jaxtree.formats.spans import Coded

BLANKS = frozenset({"", "na", "n/a", "#n/a", "<na>", "nan", "null", "none", "#div/0!", "#value!"})
"""A missing number, as R, pandas, databases and spreadsheets write it."""

_SPELLINGS = dict.fromkeys(BLANKS, "") | {"true": "1", "false": "0"}
_CODE = re.compile(r"^(?:0[0-9]+|[0-9]{16,})$", re.MULTILINE)  # would lose digits as a number
_FRACTION = re.compile(r"[^0-9+\-\n]")


def typed(cells: np.ndarray) -> np.ndarray:
    """Numbers if every cell is a number, a truth value or blank, and otherwise text."""
    codes, names = Coded.of(cells.tolist())
    words = [_SPELLINGS.get(word, word) for word in map(str.lower, names)]
    text = unicodedata.normalize("NFKC", "\n".join(words)).replace("\u2212", "-")
    readings = {_plain(text, point) for point in (".," if "," in text else ".")} - {None}
    # 1,500 has two readings, unless another cell, such as 0,5, rules one out.
    if len(readings) == 1 and not _CODE.search(plain := readings.pop() or ""):
        numbers, others = Buffer.of(plain.split("\n")).records.numbers()
        if len(numbers) == len(names) and not len(others):
            if {name.lower() for name in names} <= {"true", "false"}:
                return numbers.astype(bool)[codes]
            is_whole = all(words) and not _FRACTION.search(plain)
            return numbers.astype(np.int64 if is_whole else float)[codes]
    return Coded(codes, [name or None for name in names]).column()


def _plain(text: str, point: str) -> str | None:
    """Lines of numbers as Python writes them, if this can be their decimal point."""
    marks = " " + ",.".replace(point, "")
    if any(mark in text for mark in marks):
        grouped = rf"^[+-]?[1-9][0-9]{{0,2}}(?:[{marks}][0-9]{{3}})+(?![0-9])"
        text = re.sub(grouped, lambda found: re.sub(f"[{marks}]", "", found[0]), text, flags=re.M)
    return None if any(mark in text for mark in marks) else text.replace(point, ".")
