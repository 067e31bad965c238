"""The methods of per-sample normalization."""

# The description of each method, as the report and the command line show it after the name.
NORMALIZATION_DESCRIPTIONS = {
    "none": "the values are used as they are",
    "log": "each sample is divided by its size factor, then log-transformed; training counts are "
    "subsampled if their depth differs by class",
    "snv": "each sample is scaled to a common mean and standard deviation",
    "derivative": "each spectrum is replaced by its smoothed first derivative, then scaled to a "
    "common mean and standard deviation",
    "rank": "each value is replaced by its rank within the sample",
}
