"""Bringing the header of an older model file up to the present format."""

from collections.abc import Mapping

import numpy as np

from jaxtree.storage.archive import Header


def migrated(header: Header, arrays: Mapping[str, np.ndarray]) -> Header:
    if header["version"] == 1:
        # There were no parts, and a model without labels just lacked its emission table.
        has_labels = "emission" not in header["axes"] or "model.emission" in arrays
        parts = {"labels": has_labels, "shape": False, "observations": [], "transitions": None}
        return header | parts | {"needs_evidence": False, "is_too_narrow": False}
    return header
