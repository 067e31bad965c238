"""R's `cv.glmnet` as a classifier."""

import shutil
import subprocess
import tempfile
from functools import cache
from pathlib import Path

import numpy as np

from app.core.numeric.splits import split_folds

# Each input line is a directory with one fit's files. Each output line reports a completed fit.
GLMNET_SCRIPT = """
requests <- file("stdin", "r")
while (length(directory <- readLines(requests, 1))) {
  read_numbers <- function(name) {
    path <- file.path(directory, name)
    readBin(path, "double", file.size(path) / 8)
  }
  labels <- factor(read_numbers("labels"))
  train <- matrix(read_numbers("train"), length(labels))
  test <- matrix(read_numbers("test"), ncol = ncol(train))
  family <- if (nlevels(labels) == 2) "binomial" else "multinomial"
  fit <- suppressWarnings(glmnet::cv.glmnet(train, labels, family = family, alpha = 0.5,
    nlambda = 30, lambda.min.ratio = 0.01, foldid = read_numbers("folds")))
  probabilities <- as.vector(predict(fit, test, s = "lambda.min", type = "response"))
  if (family == "binomial") probabilities <- c(1 - probabilities, probabilities)
  writeBin(probabilities, file.path(directory, "probabilities"))
  writeLines("done")
  flush(stdout())
}
"""


@cache
def start_r_process() -> subprocess.Popen[str]:
    """Start one R process for all fits, as loading glmnet is slow. It exits when stdin closes."""
    if not shutil.which("Rscript"):
        raise SystemExit("Rscript is not on PATH. Install R with glmnet (r-glmnet on conda-forge).")
    command = ["Rscript", "-e", GLMNET_SCRIPT]
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)


def predict_glmnet(
    values: np.ndarray, labels: np.ndarray, groups: np.ndarray | None, test_values: np.ndarray
) -> np.ndarray:
    """Fit on `values`, and return the probabilities of the sorted classes for `test_values`."""
    fold_numbers = np.empty(len(labels))
    for fold_number, (_, test) in enumerate(split_folds(labels, groups, 5, 0), 1):
        fold_numbers[test] = fold_number
    codes = np.unique(labels, return_inverse=True)[1]
    arrays = {"train": values, "labels": codes, "folds": fold_numbers, "test": test_values}
    process = start_r_process()
    assert process.stdout is not None
    with tempfile.TemporaryDirectory() as directory:
        for name, array in arrays.items():
            array.T.astype(np.float64, order="C").tofile(Path(directory, name))
        print(directory, file=process.stdin, flush=True)
        if not process.stdout.readline():
            raise RuntimeError(f"Rscript exited with status {process.wait()}; see its stderr.")
        return np.fromfile(Path(directory, "probabilities")).reshape(-1, len(test_values)).T
