"""Partitions of the samples by parts of their ids."""

import re
from collections.abc import Iterator
from typing import Literal, NamedTuple

from app.readers.metadata import annotation_names
from app.readers.metadata.design.partition import Partition
from app.readers.table.column_names import matches_pattern
from app.readers.table.grid import select_evenly_spaced

_MAX_ID_LENGTH = 120
_MAX_TOKEN_COUNT = 4
_MAX_PROBE_IDS = 2000
# Splitting at a pattern puts the tokens at the odd indices, and the separators at the even ones.
_TOKEN_PATTERNS = {"part": re.compile(r"([^\W_]+)"), "token": re.compile(r"(\d+|[^\W\d_]+)")}
# Ids that declare their subject: consortium barcodes, and a number after a word such as "patient".
_DECLARED_SUBJECT = re.compile(
    r"^(?:TCGA.\w\w.[a-z\d]{4}|TARGET.\d\d.[a-z\d]{6}|GTEX.[a-z\d]{4,5})(?![a-z\d])"
    r"|(?<![a-z])(?:patient|pt|donor|subject|mouse|rat|animal)[-_ ]?\d+",
    re.IGNORECASE,
)


class _Selection(NamedTuple):
    description: str
    # Slices of a split id, whose concatenation is the key.
    head: slice
    tail: slice = slice(0)

    def extract_keys(self, split_ids: list[list[str]]) -> list[str]:
        return ["".join(pieces[self.head] + pieces[self.tail]) for pieces in split_ids]


def list_id_partitions(name: str, ids: list[str]) -> Iterator[Partition]:
    """Yield the partitions by tokens, prefixes and suffixes of `ids`, the column called `name`."""
    ids = [sample_id[-_MAX_ID_LENGTH:] for sample_id in ids]
    if _is_serial(ids):
        return
    probe_rows = select_evenly_spaced(len(ids), _MAX_PROBE_IDS).tolist()
    probe_ids = [ids[row] for row in probe_rows]
    if any(map(_DECLARED_SUBJECT.search, probe_ids)):
        keys = [match[0] if match else "" for match in map(_DECLARED_SUBJECT.search, ids)]
        yield Partition(f"{name} (subject id)", "ids", keys, "subject")
    seen_keys = {tuple(probe_ids)}
    for unit, pattern in _TOKEN_PATTERNS.items():
        split_ids = list(map(pattern.split, ids))
        probe = [split_ids[row] for row in probe_rows]
        for selection in _list_selections(unit):
            probe_keys = tuple(selection.extract_keys(probe))
            if probe_keys in seen_keys or len(set(probe_keys)) == 1:
                continue
            seen_keys.add(probe_keys)
            keys = selection.extract_keys(split_ids)
            if len(set(keys)) < len(keys):
                suffix_count = _count_suffixes(keys, ids) if selection.head.start is None else None
                role = _get_named_role(probe_keys)
                yield Partition(
                    f"{name} ({selection.description})", "ids", keys, role, suffix_count
                )


def _is_serial(ids: list[str]) -> bool:
    """Return whether `ids` differ only in one number, so that no token can group them."""
    prefix, *other_pieces = re.split(r"\d+", ids[0])
    if len(other_pieces) != 1:
        return False
    pattern = rf"(?:{re.escape(prefix)}\d++{re.escape(other_pieces[0])}\n)*+"
    return bool(re.fullmatch(pattern, "\n".join(ids) + "\n"))


def _list_selections(unit: str) -> Iterator[_Selection]:
    """Yield the prefixes first, so that they take precedence over equal keys."""
    counts = range(1, _MAX_TOKEN_COUNT + 1)
    amounts = {count: f"{count} {unit}s" if count > 1 else unit for count in counts}
    for count, amount in amounts.items():
        yield _Selection(f"first {amount}", slice(2 * count))
        yield _Selection(f"without the last {amount}", slice(-2 * count - 1))
    for count, amount in amounts.items():
        yield _Selection(f"last {amount}", slice(-2 * count, None))
        yield _Selection(f"without the first {amount}", slice(2 * count + 1, None))
    for count in counts[1:]:
        yield _Selection(f"{unit} {count}", slice(2 * count - 1, 2 * count))
        yield _Selection(f"{unit} {count} from the end", slice(-2 * count, 1 - 2 * count))
        yield _Selection(f"without {unit} {count}", slice(0, 2 * count - 1), slice(2 * count, None))


def _count_suffixes(prefixes: list[str], ids: list[str]) -> int | None:
    """Count the distinct remainders, unless a prefix is the text part of a name such as A12."""
    suffixes = {
        sample_id[len(prefix) :] for prefix, sample_id in zip(prefixes, ids, strict=True) if prefix
    }
    return None if any(suffix[:1].isdigit() for suffix in suffixes) else len(suffixes)


def _get_named_role(keys: tuple[str, ...]) -> Literal["batch"] | None:
    """Return "batch" if all `keys` are like plate2 or siteA, and share that word."""
    distinct_keys = set(keys)
    has_batch_names = all(matches_pattern(key, annotation_names.BATCH) for key in distinct_keys)
    # In ALL_run1 and AML_run1, the class name distinguishes the levels, and not the run.
    has_one_prefix = len({key[:3].casefold() for key in distinct_keys}) == 1
    return "batch" if has_batch_names and has_one_prefix else None
