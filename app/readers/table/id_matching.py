"""Matching of a data file's sample ids to the keys of a sample sheet."""

import re
from collections.abc import Collection

from app.core.data.name_matching import NO_MATCH, match_names, normalize_identifier
from app.readers.table.string_table import MISSING_TOKENS

# A TCGA barcode appends the vial letter to the sample number, where the ids in sample sheets end.
_TCGA_SAMPLE_PATTERN = re.compile(r"^(tcga\.\w\w\.\w{4}\.\d\d)(?=[a-z])")
_MAX_ID_TOKENS = 16


def match_ids(ids: list[str], keys: list[str]) -> list[int]:
    """Return each id's index in `keys`, or NO_MATCH. Missing-value keys match nothing."""
    return match_names(ids, [None if key in MISSING_TOKENS else key for key in keys])


def match_partial_ids(ids: list[str], keys: list[str]) -> list[int]:
    """Return the index of the key that each id contains, as bam/S1.dedup.bam contains S1.

    If any match is ambiguous, return NO_MATCH for every id.
    """
    key_rows = {
        normalize_identifier(key): row for row, key in enumerate(keys) if key not in MISSING_TOKENS
    }
    no_matches = [NO_MATCH] * len(ids)
    if len(key_rows) < len(set(keys) - MISSING_TOKENS):
        return no_matches
    rows = []
    replicates = set()
    for sample_id in ids:
        contained_keys = find_contained_keys(sample_id, key_rows)
        if not contained_keys:
            rows.append(NO_MATCH)
            continue
        longest_key = max(contained_keys, key=len)
        if not contained_keys <= find_contained_keys(longest_key, key_rows):
            return no_matches
        rows.append(key_rows[longest_key])
        remainder = normalize_identifier(sample_id).replace(longest_key, "")
        replicates.add((longest_key, *re.findall(r"\d+", remainder)))
    # A key may have numbered replicates, but S1_count and S1_fpkm are not two samples.
    match_count = len(rows) - rows.count(NO_MATCH)
    return rows if len(replicates) == match_count else no_matches


def find_contained_keys(sample_id: str, keys: Collection[str]) -> set[str]:
    """Return the normalized `keys` that are a contiguous sequence of tokens in `sample_id`.

    Purely numeric keys are skipped because they occur in too many ids by chance.
    """
    normalized_id = _TCGA_SAMPLE_PATTERN.sub(r"\1.", normalize_identifier(sample_id))
    tokens = normalized_id.split(".")[-_MAX_ID_TOKENS:]
    sequences = (
        ".".join(tokens[start:end]) for end in range(len(tokens) + 1) for start in range(end)
    )
    return {
        sequence for sequence in sequences if sequence in keys and sequence.strip(".0123456789")
    }
