"""Matching of feature names, sample ids and category levels across spellings."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import suppress
from functools import cached_property

import numpy as np

NO_MATCH = -1

_FILE_EXTENSION = re.compile(r"(?i)\.(?:[bs]am|cel|fastq|fq|mzml|raw)(?:\.gz| peak \w+)?$")
_PIPELINE_SUFFIX = re.compile(r"(?i)[._]?(?:sorted|aligned).*")
_ENSEMBL_VERSION = re.compile(r"^(ENS[A-Z]*\d{11})\.\d+$")
_PUNCTUATION = re.compile(r"[\W_]")
_NUMBER_CHARACTERS = re.compile(r"[\d\s.eE+-]+")
_R_IDENTIFIER = re.compile(r"[\w.]*")
_MAX_CACHED_CHARACTERS = 2**19
_FLOAT32_MAX = float(np.finfo(np.float32).max)


class FeatureNameMatcher:
    """Matches input names to a model's feature names, in time proportional to the input."""

    def __init__(self, feature_names: Collection[str]) -> None:
        self._feature_names = feature_names
        # A client repeats its names in every request, and matching is slower than a prediction.
        self._last_match: tuple[list[str], list[str]] = ([], [])

    def match_spellings(self, names: list[str]) -> list[str]:
        """Return `names` with the model's spelling for each name that matches a feature.

        An exact match takes precedence, then a match in any letter case, then a match after
        normalization, such as R's HLA.A for HLA-A.
        """
        last_names, matched_names = self._last_match
        if names != last_names:
            matched_names = self._match_names(names)
            if sum(map(len, names)) + len(names) <= _MAX_CACHED_CHARACTERS:
                self._last_match = (names.copy(), matched_names)
        return matched_names

    def _match_names(self, names: list[str]) -> list[str]:
        extra_names = [name for name in names if name not in self._feature_names]
        matched_features = set(names).difference(extra_names)
        spellings: dict[str, str] = {}
        for match in (self._match_by_case, self._match_by_normalized_name):
            if not extra_names or len(matched_features) == len(self._feature_names):
                break
            spellings |= match(extra_names, matched_features)
            matched_features.update(spellings.values())
            extra_names = [name for name in extra_names if name not in spellings]
        return [spellings.get(name, name) for name in names]

    def _match_by_case(self, names: list[str], matched_features: set[str]) -> dict[str, str]:
        """Match case-insensitively. `align_samples` rejects two names that match one feature."""
        spellings = {}
        for name in names:
            candidates = self._features_by_case.get(name.casefold())
            if candidates and (feature := _get_only_unmatched(candidates, matched_features)):
                spellings[name] = feature
        return spellings

    def _match_by_normalized_name(
        self, names: list[str], matched_features: set[str]
    ) -> dict[str, str]:
        spellings = {}
        for form, (name, *other_names) in _group_names(set(names), _normalize_name).items():
            candidates = self._features_by_normalized_name.get(form, [])
            feature = _get_only_unmatched(candidates, matched_features)
            if feature and not other_names and _is_same_feature(name, feature):
                spellings[name] = feature
        return spellings

    @cached_property
    def _features_by_case(self) -> dict[str, list[str]]:
        return _group_names(self._feature_names, str.casefold)

    @cached_property
    def _features_by_normalized_name(self) -> dict[str, list[str]]:
        return _group_names(self._feature_names, _normalize_name)


def match_names(names: Sequence[str], keys: Sequence[str | None]) -> list[int]:
    """Return each name's index in `keys`, or NO_MATCH. A key of None matches nothing.

    A name without an exact match is compared in normalized form, which must be unique among both
    the unmatched names and the unmatched keys.
    """
    exact_indices = {key: index for index, key in enumerate(keys) if key is not None}
    unmatched_names = set(names) - exact_indices.keys()
    unmatched_keys = exact_indices.keys() - set(names)
    indices = exact_indices
    if unmatched_names and unmatched_keys:
        name_forms = {name: _normalize_name(name) for name in unmatched_names}
        key_forms = {key: _normalize_name(key) for key in unmatched_keys}
        name_counts, key_counts = Counter(name_forms.values()), Counter(key_forms.values())
        form_indices = {
            form: exact_indices[key]
            for key, form in key_forms.items()
            if key_counts[form] == name_counts[form] == 1
        }
        indices |= {name: form_indices.get(form, NO_MATCH) for name, form in name_forms.items()}
    return [indices.get(name, NO_MATCH) for name in names]


def match_levels(values: Sequence[str], levels: Sequence[str]) -> list[int | None]:
    """Return each value's index in `levels`, or None.

    A value without an exact match takes the only level that differs from it in letter case or
    in number formatting (7.0 for 7).
    """
    exact_indices = {level: index for index, level in enumerate(levels)}
    normalized_indices: dict[str | np.float32, int | None] = {}
    if not exact_indices.keys() >= set(values):
        for level, index in exact_indices.items():
            key = _normalize_level(level)
            normalized_indices[key] = None if key in normalized_indices else index
    return [
        exact_indices[value]
        if value in exact_indices
        else normalized_indices.get(_normalize_level(value))
        for value in values
    ]


def normalize_sample_id(name: str) -> str:
    """Return one form for a sample's name, its R identifier and the path of its data file."""
    if extension := _FILE_EXTENSION.search(name):
        file_stem = re.split(r"[/\\]", name[: extension.start()])[-1]
        name = _PIPELINE_SUFFIX.sub("", file_stem)
    return normalize_identifier(name)


def normalize_identifier(name: str) -> str:
    """Case-fold, replace punctuation with dots and drop the X that R puts before a digit."""
    name = _PUNCTUATION.sub(".", name.casefold())
    return name[1:] if name[:1] == "x" and name[1:2].isdigit() else name


def parse_float32(text: str) -> np.float32 | None:
    """Return None unless `text` is a number that is finite as a float32."""
    try:
        number = float(text)
    except ValueError:
        return None
    return np.float32(number) if abs(number) <= _FLOAT32_MAX else None


def _group_names(names: Iterable[str], get_key: Callable[[str], str]) -> dict[str, list[str]]:
    groups: dict[str, list[str]] = {}
    for name in names:
        groups.setdefault(get_key(name), []).append(name)
    return groups


def _get_only_unmatched(candidates: list[str], matched_features: set[str]) -> str | None:
    unmatched = [candidate for candidate in candidates if candidate not in matched_features]
    return unmatched[0] if len(unmatched) == 1 else None


def _is_same_feature(first: str, second: str) -> bool:
    """Return whether two names with the same normalized form denote one feature.

    One must be an R identifier, because A/B differs from A-B. Neither may end in a sign, because
    R's CD4. could be either CD4+ or CD4-.
    """
    if first.endswith(("+", "-")) or second.endswith(("+", "-")):
        return False
    return bool(_R_IDENTIFIER.fullmatch(first) or _R_IDENTIFIER.fullmatch(second))


def _normalize_name(name: str) -> str:
    """Return the normalized form of `name`, without an Ensembl version suffix.

    007, 7.0 and 7 have the same form, because spreadsheets and data frames reformat integers.
    """
    if name.isdigit():
        return name.lstrip("0")
    if _NUMBER_CHARACTERS.fullmatch(name):  # avoids a slow exception for most names
        with suppress(ValueError):
            if float(name).is_integer():
                return str(int(float(name))).lstrip("0")
    return normalize_sample_id(_ENSEMBL_VERSION.sub(r"\1", name))


def _normalize_level(level: str) -> str | np.float32:
    number = parse_float32(level)
    return level.casefold() if number is None else number
