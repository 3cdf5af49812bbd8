"""Columns of numbers, from the text that programs and spreadsheets write for them."""

import re
import unicodedata

import numpy as np

from jaxtree.formats.parsing.buffers import Buffer
from jaxtree.formats.parsing.spans import Coded

BLANKS = frozenset({"", "na", "n/a", "#n/a", "<na>", "nan", "null", "none", "#div/0!", "#value!"})
"""A missing number, as R, pandas, databases and spreadsheets write it."""

_SPELLINGS = dict.fromkeys(BLANKS, "") | {"true": "1", "false": "0"}
# As a number, such a code would lose digits.
_CODE = re.compile(r"^(?:0[0-9]+|[+-]?[0-9]{16,})$", re.MULTILINE)
_FRACTION = re.compile(r"[^0-9+\-\n]")


def typed(cells: np.ndarray) -> np.ndarray:
    """Numbers if every cell is a number, a truth value or blank, and otherwise text."""
    codes, names = Coded.of(cells.tolist())
    words = [_SPELLINGS.get(word, word) for word in map(str.lower, names)]
    text = unicodedata.normalize("NFKC", "\n".join(words)).replace("\u2212", "-")
    readings = [_numbers(text, point, len(names)) for point in (".," if "," in text else ".")]
    found = [numbers for numbers in readings if numbers is not None]
    # 1,500 has two readings, unless another cell, such as 0,5, rules one out.
    if len(found) == 1:
        is_truth = all(name.lower() in ("true", "false") for name in names)
        return (found[0].astype(bool) if is_truth else found[0])[codes]
    return Coded(codes, [name or None for name in names]).column()


def _numbers(text: str, point: str, count: int) -> np.ndarray | None:
    """The number on each line, if they are all numbers with this decimal point."""
    marks = " " + ",.".replace(point, "")
    if any(mark in text for mark in marks):
        grouped = rf"^[+-]?[1-9][0-9]{{0,2}}(?:[{marks}][0-9]{{3}})+(?![0-9])"
        text = re.sub(grouped, lambda found: re.sub(f"[{marks}]", "", found[0]), text, flags=re.M)
    words = text.replace(point, ".").split("\n")
    if len(words) != count or any(mark in text for mark in marks) or _CODE.search(text):
        return None
    numbers, others = Buffer.of(words).records.numbers()
    is_whole = all(words) and not _FRACTION.search(text)
    return None if len(others) else numbers.astype(np.int64 if is_whole else float)
