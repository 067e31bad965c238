"""Groups of samples that must be in the same fold: replicates, subjects and duplicate rows."""

from collections import Counter
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from app.core.data.types import Annotation, Samples
from app.core.errors import InputError, format_names
from app.readers.findings import ReadFindings
from app.readers.metadata.design.duplicates import find_duplicate_rows
from app.readers.metadata.design.subjects import Subjects
from app.readers.options import ReadOptions
from app.readers.table import column_names
from widefold.schemas.datasets import Grouping, GroupingSource


class GroupingRule(NamedTuple):
    source: GroupingSource
    # One key per sample. Samples with the same non-empty key are in one group.
    keys: list[str]
    # Completes "Samples are assigned to one fold if they have ...".
    description: str

    @property
    def has_pairs(self) -> bool:
        keys = list(filter(None, self.keys))
        return len(set(keys)) < len(keys)


def make_requested_rule(
    group: Annotation | None, ids: list[str], pattern: str | None
) -> GroupingRule | None:
    """Return the rule of the options `group` and `group_pattern`, if one is set."""
    if pattern:
        keys = _extract_pattern_keys(pattern, group.values if group else ids)
        return GroupingRule("pattern", keys, f"the same match of {format_names([pattern])}")
    if group:
        return GroupingRule("column", group.values, f"the same {format_names([group.name])}")
    return None


def make_detected_rule(subjects: Subjects, ids: list[str]) -> GroupingRule:
    partition = subjects.partition
    description = f"the same {format_names([partition.name])}"
    if partition.source == "order":
        description = f"the same block of similar, consecutive samples in {partition.name}"
    if partition.source != "column":
        level = subjects.codes[np.argmax(np.bincount(subjects.codes)[subjects.codes] > 1)]
        first, second = np.flatnonzero(subjects.codes == level)[:2]
        description += f", as {format_names([ids[first]])} and {format_names([ids[second]])} do"
    return GroupingRule(partition.source, partition.keys, description)


def assign_groups(
    samples: Samples, rule: GroupingRule | None, options: ReadOptions
) -> tuple[list[str] | None, ReadFindings]:
    """Return each sample's group by `rule` and by duplicate rows, or None if neither applies."""
    rules = [] if rule is None else [rule]
    findings = ReadFindings()
    if options.grouping != "off":
        duplicate_keys, findings = find_duplicate_rows(samples)
        if any(duplicate_keys):
            rules.append(GroupingRule("duplicates", duplicate_keys, "identical feature values"))
    if not rules:
        return None, findings

    groups = _merge_groupings(rules, samples.ids)
    group_sizes = Counter(groups)
    conditions = " or ".join(rule.description for rule in rules)
    explanation = f"Samples are assigned to one fold if they have {conditions}."
    grouping = Grouping(
        by=[rule.source for rule in rules],
        explanation=explanation,
        n_groups=len(group_sizes),
        largest=max(group_sizes.values()),
    )
    return groups, findings + ReadFindings({"grouping": grouping})


def _extract_pattern_keys(pattern: str, values: list[str]) -> list[str]:
    # Polars matches regular expressions in linear time, so `pattern` cannot hang the reader.
    import polars as pl

    try:
        series = pl.Series(values, dtype=pl.String)
        matches = series.str.extract(pattern, 0)
        captures = series.str.extract(pattern, 1)
    except pl.exceptions.PolarsError as error:
        raise InputError(
            f"`group_pattern` is not a supported regular expression: {str(error)[:200]}. "
            "Look-around and back-references are not supported."
        ) from error
    keys = [capture or match or "" for capture, match in zip(captures, matches, strict=True)]
    if not any(keys):
        raise InputError(
            f"`group_pattern` matches none of {format_names(values, 3)}. For ids such as 309_1, "
            r"use ^(.+)_\d+$."
        )
    return keys


def _merge_groupings(rules: list[GroupingRule], ids: list[str]) -> list[str]:
    """Return the connected components of all `rules`, each named after its first sample."""
    sample_count = len(ids)
    targets: list[int] = []
    for rule in rules:
        first_rows: dict[str, int] = {}
        targets += [
            first_rows.setdefault(key, row) if key else row for row, key in enumerate(rule.keys)
        ]
    sources = np.tile(np.arange(sample_count), len(rules))
    weights = np.ones(len(sources))
    graph = sparse.coo_array((weights, (sources, targets)), (sample_count, sample_count))
    _, components = connected_components(graph, directed=False)
    _, representative_rows = np.unique(components, return_index=True)
    group_names = column_names.make_unique_names([ids[row] for row in representative_rows.tolist()])
    return [group_names[component] for component in components.tolist()]
