"""Patterns that infer a column's role from its name, and lookup and generation of names."""

import re
from collections.abc import Sequence
from functools import lru_cache

import numpy as np
import orjson

from app.core.errors import InputError, format_names

UNNAMED = "(unnamed)"
_MAX_NAME_LENGTH = 79
_SUBJECT_TERMS = (
    "patient|subject|donor|mouse|animal|rat|individual|participant|person|volunteer|cell ?line"
)
_ID_SUFFIXES = "id|ids|no|nr|num|number|name|code|barcode"


def _compile_group(pattern: str) -> re.Pattern[str]:
    return re.compile(f"(?:{pattern})")


# The patterns are matched against a name's lowercase tokens, joined by single spaces.
LABEL = _compile_group(r"(?:class ?)?labels?|class(?:es)?|targets?|y|gnd")
LIKELY_LABEL = _compile_group(
    r"(?:.* )?(?:label|class|diagnosis|phenotype|outcome|subtype)"
    r"|group|condition|category|response|status|type|disease|disease state"
)
SUBJECT = _compile_group(rf"(?:{_SUBJECT_TERMS})(?: ?(?:{_ID_SUFFIXES}))?|(?:case|pair|family) ?id")
SAMPLE_ID = _compile_group(
    rf"(?:.* )?(?:id|identifier|barcode)|ids|names?|geo accession|file ?name|run|{SUBJECT.pattern}"
    rf"|(?:samples?|specimen|case|record|instance)(?: ?(?:{_ID_SUFFIXES}))?"
)
# Names of a column of row names or row numbers, including the defaults of R and pandas.
ROW_INDEX = _compile_group(
    r"|unnamed 0(?: \d)?|index level 0|index|idx|row|row ?names?|row ?(?:id|no|number)|no|nr"
    r"|(?:run |injection )?order"
)
FEATURE_ID = _compile_group(
    r"(?:gene|probe|probe ?set|transcript|protein|peptide|metabolite|compound|feature|otu|asv"
    r"|mirna|mi rna|cpg|snp|ensembl|entrez|hugo|target(?= id))s?"
    r"(?: ?(?:gene ?)?(?:ids?|names?|symbols?|accession(?: number)?))?"
    r"|id ref|symbol|wavelength|wavenumber|m z|mz|ppm|taxon"
)
# The key column of a long-format table.
VARIABLE = _compile_group("variable|assay|analyte|marker")
# Per-feature annotations that quantification and statistics tools write next to the samples.
FEATURE_ANNOTATION = _compile_group(
    r"(?:gene |transcript |effective |exon )?(?:length|width|start|end|strand)|chr|chrom|chromosome"
    r"|gc(?: content)?|entrez(?: ?gene)?(?: ?id)?|gene ?id|base mean(?: [ab])?|lfc se|stat"
    r"|log ?2? ?(?:fold ?change|fc|cpm)|fold ?change|ave expr|[pq] ?val(?:ue)?|p ?adj|adj p val|fdr"
    r"|(?:row )?(?:m z|mz|retention time)|rt|mass|row id|gweight|total|sum|mean|average"
    r"|(?:mz|rt)(?:med|min|max)|npeaks|score|(?:unique )?peptides|(?:ncbi )?tax ?id"
    r"|(?:.* )?(?:description|title|biotype)|.* detection p ?val(?:ue)?|detection p ?val(?:ue)?"
)
# Free text that may contain a subject id. Equal values may only indicate the same tissue.
SAMPLE_DESCRIPTION = _compile_group(r"title|source name(?: ch \d)?|description")
# Names of the empty columns that pandas exports for a blank column or for the index name.
PLACEHOLDER = _compile_group(rf"|unnamed \d+|{FEATURE_ID.pattern}")
TOTAL = _compile_group(r"(?:grand )?totals?|sum|mean|average|summe|gesamt")
# Counters of unassigned reads, which HTSeq and STAR list among the genes.
UNASSIGNED_READS = _compile_group(
    r"(?:n )?(?:no feature|ambiguous|unmapped|multimapping)"
    r"|too low a qual|not aligned|alignment not unique"
)

_TOKEN_PATTERN = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|\d+|[^\W\d_A-Za-z]+")


def matches_pattern(name: str, *patterns: re.Pattern[str]) -> bool:
    """Return whether the tokens of `name` match one of `patterns`."""
    if len(name) > _MAX_NAME_LENGTH:
        return False
    return any(pattern.fullmatch(_tokenize_name(name)) for pattern in patterns)


@lru_cache(4096)
def _tokenize_name(name: str) -> str:
    return " ".join(_TOKEN_PATTERN.findall(name)).lower()


def find_name_index(name: str, names: Sequence[str]) -> int | None:
    """Return the index of a user-supplied `name` in `names`, or None.

    Without an exact match, ignore letter case and accept the forms that R and GEO tools use.
    """
    if name in names:
        return names.index(name)
    normalized = name.strip().casefold().replace(UNNAMED, "").removesuffix(":ch1")
    variants = {normalized, re.sub(r"[._]", " ", normalized)}
    for index, candidate in enumerate(names):
        if candidate.casefold() in variants:
            return index
    return None


def get_name_index(name: str, names: Sequence[str], option: str, item_type: str = "column") -> int:
    """Return the index of `name`, the value of `option`, in `names`, or raise InputError."""
    index = find_name_index(name, names)
    if index is None:
        choices = [candidate or UNNAMED for candidate in names]
        raise InputError(
            f"`{option}` is {format_names([name])}, but the file has no such {item_type}. "
            f"Choose from {format_names(choices)}."
        )
    return index


def make_unique_names(names: list[str]) -> list[str]:
    """Append .1, .2 and so on to duplicates, as R and pandas do.

    Return `names` itself if it has no duplicates.
    """
    used_names = set(names)
    if len(used_names) == len(names):
        return names
    unique_names: list[str] = []
    last_suffixes: dict[str, int] = {}
    for name in names:
        unique_name = name
        while name in last_suffixes and unique_name in used_names:
            last_suffixes[name] += 1
            unique_name = f"{name}.{last_suffixes[name]}"
        last_suffixes.setdefault(name, 0)
        used_names.add(unique_name)
        unique_names.append(unique_name)
    return unique_names


def make_numbered_names(count: int) -> list[str]:
    """Return V1, V2 and so on, up to `count`."""
    # orjson formats integers faster than `str`.
    json_array = orjson.dumps(np.arange(count + 1), option=orjson.OPT_SERIALIZE_NUMPY).decode()
    return json_array.removesuffix("]").replace(",", ",V").split(",")[1:]
