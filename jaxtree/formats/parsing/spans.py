"""Stretches of a buffer, turned into codes or numbers with no Python object for each.

pyarrow does the hashing and reads the numbers. Arrays cross over as raw buffers, since its own
conversions import pandas, which takes longer than reading most files.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from jaxtyping import Bool, Float, Int, UInt8

from jaxtree.trees.columns import number_cells

Bytes = UInt8[np.ndarray, " bytes"]
NEVER = 0xFF
"""A byte that UTF-8 never uses."""

# For each length of text, `NEVER` in the rest of eight bytes.
_FILLERS = np.array([2**64 - 256**length for length in range(9)], np.uint64)
_NUMBER = r"(?i)^[+-]?(([0-9]+\.?[0-9]*|\.[0-9]+)(e[+-]?[0-9]+)?|inf|infinity|nan)$"


class Coded(NamedTuple):
    """Values as positions in a list of names, which may repeat a name or hold unused ones."""

    codes: Int[np.ndarray, " values"]
    names: Sequence[Any]  # strings, or None for a missing value

    @classmethod
    def of(cls, values: Sequence[str | None]) -> "Coded":
        """Number values that are Python objects already."""
        return cls(*number_cells(values))

    def used(self) -> "Coded":
        """The same values, with None for each name that is not used."""
        names = np.array(self.names, object)
        names[np.bincount(self.codes, minlength=len(names)) == 0] = None
        return Coded(self.codes, names.tolist())

    def column(self) -> np.ndarray:
        """The values as an array of objects, in which equal ones share a string."""
        return np.array(self.names, object).take(self.codes)


class Spans(NamedTuple):
    """The stretches `data[start:end]` of UTF-8 text. They are in order, and do not overlap."""

    data: Bytes
    starts: Int[np.ndarray, " spans"]
    ends: Int[np.ndarray, " spans"]

    def text(self, span: int) -> str:
        """One of them, for a message."""
        return self.data[self.starts[span] : self.ends[span]].tobytes().decode(errors="replace")

    def take(self, index: np.ndarray | slice) -> "Spans":
        """Some of them."""
        return Spans(self.data, self.starts[index], self.ends[index])

    def filled(self) -> Int[np.ndarray, " filled"]:
        """Which of them are not empty."""
        return np.flatnonzero(self.starts < self.ends)

    def mask(self) -> Bool[np.ndarray, " bytes"]:
        """Whether each byte lies in one of them."""
        lengths = np.diff(self._bounds(), prepend=0, append=len(self.data))
        return np.repeat(np.arange(len(lengths)) % 2 == 1, lengths)

    def trimmed(self) -> "Spans":
        """The same, without white space at either end."""
        data, starts, ends = self
        filled = starts < ends
        leading = np.flatnonzero(is_space(data.take(starts, mode="clip")) & filled)
        trailing = np.flatnonzero(is_space(data.take(ends - 1, mode="clip")) & filled)
        if not len(leading) and not len(trailing):
            return self
        _, first, last = runs(data, is_space(data))
        starts, ends = starts.copy(), ends.copy()
        after = last[np.searchsorted(last, starts[leading], "right")]
        starts[leading] = np.minimum(after, ends[leading])
        before = first[np.searchsorted(last, ends[trailing])]
        ends[trailing] = np.maximum(before, starts[trailing])
        return Spans(data, starts, ends)

    def coded(self) -> Coded:
        """Number the distinct texts."""
        data, starts, ends = self
        lengths = ends - starts
        long = np.flatnonzero(lengths > 8)
        if 2 * len(long) >= len(lengths):
            encoded = self._strings().dictionary_encode()
            return Coded(_values(encoded.indices, np.int32), encoded.dictionary.to_pylist())
        # Integers hash faster than strings, so a short text becomes the integer that it spells.
        padded = np.append(data, np.zeros(8, np.uint8))
        keys = np.ndarray(len(data) + 1, "<u8", padded, strides=1)[starts]
        keys |= _FILLERS.take(lengths, mode="clip")
        keys[long] = _FILLERS[0]
        encoded = pa.Array.from_buffers(
            pa.uint64(), len(keys), [None, pa.py_buffer(keys)]
        ).dictionary_encode()
        codes = np.frombuffer(encoded.indices.buffers()[1], np.int32, len(keys)).copy()
        letters = np.frombuffer(
            encoded.dictionary.buffers()[1], np.uint8, 8 * len(encoded.dictionary)
        )
        firsts = np.arange(0, len(letters), 8)
        lasts = firsts + np.bitwise_count((letters != NEVER).view(np.uint64))
        names = Spans(letters, firsts, lasts)._strings().drop_null().to_pylist()
        if len(long):
            others = self.take(long).coded()
            codes[long], names = others.codes + len(names), [*names, *others.names]
        return Coded(codes, names)

    def numbers(self) -> tuple[Float[np.ndarray, " spans"], Int[np.ndarray, " others"]]:
        """Each as a number or else NaN, and which ones hold something other than a number."""
        values = np.full(len(self.starts), np.nan)
        filled, others = self.filled(), np.zeros(0, np.intp)
        strings = self.take(filled)._strings()
        try:
            values[filled] = _values(strings.cast(pa.float64()), np.float64)
        except pa.ArrowInvalid:
            from pyarrow import compute

            matches = compute.match_substring_regex(strings, _NUMBER).cast(pa.uint8())
            is_number = _values(matches, np.uint8) > 0
            filled, others = filled[is_number], filled[~is_number]
            values[filled] = _values(self.take(filled)._strings().cast(pa.float64()), np.float64)
        return values, others

    def _bounds(self) -> Int[np.ndarray, " 2*spans"]:
        bounds = np.empty(2 * len(self.starts), np.int32)
        bounds[0::2], bounds[1::2] = self.starts, self.ends
        return bounds

    def _strings(self) -> pa.Array:
        # Arrow's strings lie end to end. Making each gap a null saves copying the text.
        offsets = np.append(self._bounds(), np.int32(len(self.data)))
        valid = np.full(len(offsets) // 8 + 1, 0b01010101, np.uint8)
        buffers = [pa.py_buffer(array) for array in (valid, offsets, self.data)]
        return pa.Array.from_buffers(pa.string(), len(offsets) - 1, buffers)


def is_space(data: Bytes) -> Bool[np.ndarray, " bytes"]:
    """ASCII's white space only: a treebank keeps `2 1/2` one word with a no-break space."""
    return (data - np.uint8(9) < 5) | (data - np.uint8(28) < 5)


def runs(data: Bytes, mask: Bool[np.ndarray, " bytes"]) -> Spans:
    """The longest stretches in which `mask` holds."""
    padded = np.zeros(len(mask) + 2, bool)
    padded[1:-1] = mask
    edges = np.flatnonzero(padded[1:] != padded[:-1])
    return Spans(data, edges[0::2], edges[1::2])


def count_before(mask: Bool[np.ndarray, " bytes"], positions: np.ndarray) -> np.ndarray:
    """How often `mask` holds before each position. It counts 64 bytes at a step."""
    words = np.zeros(len(mask) // 64 + 1, "<u8")
    bits = np.packbits(mask, bitorder="little")
    words.view(np.uint8)[: len(bits)] = bits
    word, bit = positions >> 6, (positions & 63).astype(np.uint64)
    through = np.cumsum(np.bitwise_count(words), dtype=np.intp)
    return through[word] - np.bitwise_count(words[word] >> bit)


def _values(array: pa.Array, dtype: type) -> np.ndarray:
    """An array's values, without the gaps of `Spans._strings`."""
    if not len(array):
        return np.zeros(0, dtype)
    return np.frombuffer(array.buffers()[1], dtype, len(array))[0::2].copy()
