"""Keeping text in a CSV or TSV file from running as a formula, and undoing exactly that."""

import re

# Text that already has apostrophes before a formula gets one more, so the two stay distinct.
_FORMULA = re.compile(r"'*+\s*[=+\-@]")
_NUMBER = re.compile(r"[+-](?:[0-9]*\.)?[0-9]+(?:[eE][+-]?[0-9]+)?")


def guarded(text: str) -> str:
    """The text, with an apostrophe in front if a spreadsheet would run it."""
    return "'" + text if _needs_guard(text) else text


def unguarded(cell: str) -> str:
    """The text for which `guarded` gives this cell."""
    return cell[1:] if cell.startswith("'") and _needs_guard(cell[1:]) else cell


def _needs_guard(text: str) -> bool:
    return bool(_FORMULA.match(text)) and not _NUMBER.fullmatch(text)
