"""Counts the real tokens and the padding in a batch of text."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

import torch

from . import batches
from .shield import replace

_IDS, _MASK = "input_ids", "attention_mask"
_has_embedding = False


class Tokens(NamedTuple):
    real: int
    padding: int

    @property
    def padded(self) -> int:
        return self.real + self.padding


def watch_embeddings() -> None:
    """Whole numbers with no telling name are tokens only in a job that has a table to look them up in."""
    construct = torch.nn.Embedding.__init__

    @replace(torch.nn.Embedding, "__init__")
    def _construct(self: Any, *args: Any, **kwargs: Any) -> None:
        global _has_embedding
        _has_embedding = True
        construct(self, *args, **kwargs)


def count(batch: Any) -> Tokens | None:
    """None where the batch is no text, or cannot be read without waiting for a GPU."""
    counts = _named(batch) or (_unnamed(batch) if _has_embedding else [])
    return total(counts)


def has_media(batch: Any) -> bool:
    """Beside images or sound, the text's length says little about the work."""
    arrays = batches.arrays(batch, [])
    return any(torch.is_tensor(array) and array.is_floating_point() and array.dim() > 2 for array in arrays)


def total(counts: list[Any]) -> Tokens | None:
    known = [tokens for tokens in counts if tokens is not None]
    return Tokens(*map(sum, zip(*known))) if known else None


def _named(batch: Any, depth: int = 0) -> list[Tokens]:
    """By the names that Hugging Face's tokenizers give, with any prefix: a pair of texts has two."""
    if isinstance(batch, (list, tuple)) and len(batch) < 8 and depth < 2:
        return [tokens for part in batch for tokens in _named(part, depth + 1)]
    if not isinstance(batch, Mapping):
        return []
    counts = []
    for name, ids in batch.items():
        if isinstance(name, str) and name.endswith(_IDS) and _are_ids(ids):
            counts.append(_count(ids, batch.get(name.removesuffix(_IDS) + _MASK)))
    return counts


def _unnamed(batch: Any) -> list[Tokens]:
    """The first table of whole numbers, if the batch holds no other kind of input."""
    tables = [array for array in batches.arrays(batch, []) if torch.is_tensor(array) and array.dim() > 1]
    ids = next((table for table in tables if _are_ids(table) and not _is_mask(table, table)), None)
    if ids is None or ids.dim() != 2 or min(ids.shape[1:]) < 2:
        return []
    mask = next((table for table in tables if _is_mask(table, ids)), None)
    if any(table.is_floating_point() and table is not mask and table.shape[1] > 1 for table in tables):
        return []
    tokens = _count(ids, mask)
    # torch's own layers take a mask that marks the padding, where the first token is never marked.
    marks_padding = mask is not None and not mask[:, 0].any()
    return [Tokens(tokens.padding, tokens.real) if marks_padding else tokens]


def _are_ids(ids: Any) -> bool:
    is_table = torch.is_tensor(ids) and ids.is_cpu and not ids.is_nested and ids.numel() > 0
    return bool(is_table and ids.dtype in (torch.int64, torch.int32))


def _is_mask(mask: Any, ids: Any) -> bool:
    fits = mask.is_cpu and mask.shape == ids.shape
    return fits and all(((block == 0) | (block == 1)).all() for block in batches.blocks(mask))


def _count(ids: Any, mask: Any) -> Tokens:
    if torch.is_tensor(mask) and mask.is_cpu and mask.shape == ids.shape and mask.dim():
        real = sum(int(block.count_nonzero()) for block in batches.blocks(mask))
        return Tokens(real, ids.numel() - real)
    padding = _trailing_padding(ids) if ids.dim() == 2 else 0
    return Tokens(ids.numel() - padding, padding)


def _trailing_padding(ids: Any) -> int:
    """With no mask, the padding is the token that some row ends in three times or more."""
    if 3 not in _last_runs(ids[:, -3:]):
        return 0
    runs = [run if run < ids.shape[1] else 0 for run in _last_runs(ids)]
    last = ids[:, -1].tolist()
    padding = last[runs.index(max(runs))]
    return sum(run for run, token in zip(runs, last) if token == padding)


def _last_runs(ids: Any) -> list[int]:
    """How many times each row ends in its last token."""
    counts = ((block == block[:, -1:]).flip(1).cumprod(1).sum(1) for block in batches.blocks(ids))
    return [run for runs in counts for run in runs.tolist()]
