"""Name patterns for what the data cannot show: whether an annotation is technical or biological.

As in `column_names`, they are matched against a name's lowercase tokens, joined by single spaces.
"""

import re

_BATCH_TERMS = (
    "site|cent(?:re|er)|hospital|clinic|institut(?:e|ion)|lab|laboratory|study|cohort|data ?set"
    "|batch|plate|run|lane|flow ?cell|chip|slide|instrument|scanner|sequencer|platform|operator"
)
_ANATOMICAL_TERMS = r"tumou?r|body|primary|anatomic\w*|biopsy|metasta\w+|tissue|disease|infection"
_BIOLOGICAL_TERMS = (
    "age|sex|gender|bmi|weight|height|race|ethnicity|ancestry|smok(?:er|es|ing)|alcohol|diet"
    "|stage|grade|tnm|score|status|histology|pathology|diagnosis|disease|condition|severity"
    "|class|classification|label|outcome|response|survival|relapse|recurrence|treatment|therapy"
    "|dose|tissue|organ|tumou?r|cancer|(?:sub|geno|pheno|cell ?)type|lineage|strain|species"
    "|mut|mutation|msi|time ?point|visit"
)

BATCH = re.compile(
    rf"(?!(?:.* )?(?:{_ANATOMICAL_TERMS}) site)(?:.* )?(?:{_BATCH_TERMS})"
    r"(?: ?(?:id|no|nr|num|number|name|code|date|file|accession|[a-z]|\d+))?"
)
BIOLOGICAL = re.compile(
    rf"(?:.* )?(?:{_BIOLOGICAL_TERMS}|(?:{_ANATOMICAL_TERMS}) site)(?: .*)?|(?:.* )?type"
)
DEMOGRAPHIC = re.compile("age(?: years?| at .*)?|sex|gender|bmi")
# Names of columns whose repeated values are repeated measurements of one sample.
SAMPLE = re.compile("(?:sample|specimen)(?: ?(?:id|name|no|number))?|id|name")
