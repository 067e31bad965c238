"""The stored form of a dataset: its matrix with the names, ids, labels, groups and annotations."""

from typing import IO

import numpy as np
from scipy import sparse

from app.core.artifact.archive import Arrays, Manifest, read_archive, write_archive
from app.core.artifact.format_versions import FileFormat
from app.core.data.types import Annotation, Columns, Matrix, Samples


def _add_annotations(manifest: Manifest, arrays: Arrays) -> tuple[Manifest, Arrays]:
    return manifest | {"annotations": []}, arrays


DATASET_FORMAT = FileFormat("dataset", version=2, upgrade_steps={1: _add_annotations})


def save_samples(samples: Samples, file: IO[bytes]) -> None:
    manifest = {
        "format": DATASET_FORMAT.version,
        "names": samples.columns.names,
        "levels": list(samples.columns.levels.items()),
        "ids": samples.ids,
        "labels": samples.labels,
        "groups": samples.groups,
        "annotations": [
            {
                "name": item.name,
                "role": item.role,
                "values": item.values,
                "numeric": item.is_numeric,
            }
            for item in samples.annotations
        ],
    }
    values = samples.values
    arrays: Arrays
    if isinstance(values, np.ndarray):
        arrays = {"values": values}
    else:
        arrays = {"data": values.data, "indices": values.indices, "indptr": values.indptr}
    write_archive(file, manifest, arrays)


def read_samples(file: IO[bytes]) -> Samples:
    manifest, arrays = read_archive(file)
    manifest, arrays = DATASET_FORMAT.upgrade(manifest["format"], manifest, arrays)
    names, ids = manifest["names"], manifest["ids"]
    values: Matrix
    if "values" in arrays:
        values = arrays["values"]
    else:
        csr_arrays = arrays["data"], arrays["indices"], arrays["indptr"]
        values = sparse.csr_array(csr_arrays, shape=(len(ids), len(names)))
    columns = Columns(names, dict(manifest["levels"]))
    annotations = tuple(
        Annotation(item["name"], item["role"], item["values"], item["numeric"])
        for item in manifest["annotations"]
    )
    return Samples(values, columns, ids, manifest["labels"], manifest["groups"], annotations)
