"""Finds what a dataset already knows of its samples' sizes: a list of lengths, or Arrow's offsets."""

from __future__ import annotations

import re
import sys
from typing import Any

import torch
from torch.utils.data import Subset

_ABOUT_SIZE = re.compile(r"len(gth)?s?$|sizes?$|durations?$|num_|n_frames", re.IGNORECASE)


def of(dataset: Any) -> list[torch.Tensor]:
    """Each has a number for every sample. Whether it really tells their size is for the caller to see."""
    if type(dataset) is Subset:
        return [hint[torch.as_tensor(dataset.indices)] for hint in of(dataset.dataset)]
    # Many scripts have a `datasets` module of their own.
    if isinstance(dataset, getattr(sys.modules.get("datasets.arrow_dataset"), "Dataset", ())):
        return _of_arrow(dataset)
    found = []
    for name, value in getattr(dataset, "__dict__", {}).items():
        if _ABOUT_SIZE.search(name) and hasattr(value, "__len__") and len(value) == len(dataset):
            try:
                found.append(torch.as_tensor(value, device="cpu").float())
            except (TypeError, ValueError, RuntimeError):
                continue
    return [hint for hint in found if hint.dim() == 1]


def _of_arrow(dataset: Any) -> list[torch.Tensor]:
    types, compute = sys.modules["pyarrow"].types, __import__("pyarrow.compute").compute
    # What `select` and `shuffle` leave, in place of a copy.
    rows = getattr(dataset, "_indices", None)
    found = []
    for name in dataset.data.column_names:
        column = dataset.data.column(name)
        if types.is_list(column.type) or types.is_large_list(column.type):
            column = compute.list_value_length(column)
        elif types.is_string(column.type) or types.is_large_string(column.type):
            column = compute.binary_length(column)
        elif not (
            _ABOUT_SIZE.search(name) and (types.is_integer(column.type) or types.is_floating(column.type))
        ):
            continue
        column = column if rows is None else column.take(rows.column(0))
        found.append(torch.tensor(column.fill_null(0).to_numpy(), dtype=torch.float32))
    return found
