"""Construction of a forest from batches of trees that are built in parallel threads."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from app.core.data.types import Float64Array, Int32Array, Matrix
from app.core.estimators.forest.batches import ForestAssembler, TreeBatch
from app.core.estimators.forest.block import TrainingMatrix, make_training_matrix
from app.core.estimators.forest.class_markers import ClassMarkers
from app.core.estimators.forest.discriminant import choose_discriminant_options
from app.core.estimators.forest.oblique_split import ObliqueSplitOptions
from app.core.estimators.forest.params import ForestParams
from app.core.estimators.forest.predictor import Forest
from app.core.estimators.forest.sampling import (
    BootstrapSampler,
    FeatureSampler,
    SeedArray,
    make_bootstrap_sampler,
)
from app.core.estimators.forest.tree import (
    NO_SPLIT_LIMIT,
    SPLIT_COUNT,
    WEIGHT_COUNT,
    TreeOptions,
    WeightBuffer,
    allocate_build_state,
    build_trees,
    get_next_node_rows,
)
from app.core.estimators.forest.workspace import allocate_bootstrap_sample, allocate_workspace
from app.core.numeric.parallel import get_thread_count, map_in_threads

# Takes the rows of a node, each repeated by its bootstrap multiplicity.
NodeSamplerFactory: TypeAlias = Callable[[Int32Array], FeatureSampler]

# Trees times rows: large enough to amortize a kernel call, small enough to balance the threads.
_MAX_BATCH_ROWS = 2**15
_MIN_BUFFER_WEIGHTS = 2**16
_POWER_ITERATIONS = 6  # for multiclass="leading"


@dataclass(frozen=True)
class ForestBuilder:
    prepared: Matrix
    labels: Int32Array
    class_weights: Float64Array
    markers: ClassMarkers
    params: ForestParams
    n_jobs: int | None

    def build_forest(
        self,
        seeds: SeedArray,
        feature_samplers: list[FeatureSampler],
        make_node_sampler: NodeSamplerFactory | None = None,
    ) -> tuple[Forest, Float64Array]:
        """Build one tree per seed; return the forest and the impurity decrease of each split.

        The trees are divided equally among `feature_samplers`. If `make_node_sampler` is set, it
        supplies a new sampler for every node instead.
        """
        matrix = make_training_matrix(self.prepared)
        bootstrap_sampler = make_bootstrap_sampler(self.labels, self.class_weights)
        options = self._make_tree_options(feature_samplers[0])
        n_samplers = len(feature_samplers)
        trees_per_thread = math.ceil(len(seeds) / n_samplers / get_thread_count(self.n_jobs))
        batch_size = min(trees_per_thread, math.ceil(_MAX_BATCH_ROWS / matrix.n_rows))
        seed_groups = np.array_split(seeds, n_samplers)
        tasks = [
            (seed_group[start : start + batch_size], feature_sampler)
            for feature_sampler, seed_group in zip(feature_samplers, seed_groups, strict=True)
            for start in range(0, len(seed_group), batch_size)
        ]
        assembler = ForestAssembler(len(seeds))

        def run_task(index: int) -> None:
            batch_seeds, feature_sampler = tasks[index]
            batch = self._build_batch(
                matrix, bootstrap_sampler, options, batch_seeds, feature_sampler, make_node_sampler
            )
            assembler.add_batch(index, batch)

        map_in_threads(run_task, range(len(tasks)), self.n_jobs)
        return assembler.assemble_forest(len(self.class_weights))

    def _build_batch(
        self,
        matrix: TrainingMatrix,
        bootstrap_sampler: BootstrapSampler,
        options: TreeOptions,
        seeds: SeedArray,
        feature_sampler: FeatureSampler,
        make_node_sampler: NodeSamplerFactory | None,
    ) -> TreeBatch:
        state = allocate_build_state(seeds, matrix.n_rows)
        sample = allocate_bootstrap_sample(self.labels, len(self.class_weights))
        # Weighted sampling modifies the sum tree, so threads cannot share it.
        feature_sampler = feature_sampler._replace(sum_tree=feature_sampler.sum_tree.copy())
        max_columns = feature_sampler.subspace_size + int(self.markers.counts.max())
        workspace = allocate_workspace(matrix, max_columns)
        feature_chunks = []
        weight_chunks = []
        # With a sampler per node, the first call suspends before the first split.
        max_splits = 0 if make_node_sampler else NO_SPLIT_LIMIT
        min_capacity = 0 if make_node_sampler else _MIN_BUFFER_WEIGHTS
        is_finished = False
        while not is_finished:
            capacity = max(len(workspace.subspace), min_capacity)
            buffer = WeightBuffer(np.empty(capacity, np.int32), np.empty(capacity, np.float32))
            is_finished = build_trees(
                matrix,
                bootstrap_sampler,
                feature_sampler,
                options,
                sample,
                workspace,
                state,
                buffer,
                max_splits,
            )
            n_weights = state.counters[WEIGHT_COUNT]
            feature_chunks.append(buffer.features[:n_weights])
            weight_chunks.append(buffer.weights[:n_weights])
            state.counters[WEIGHT_COUNT] = 0
            if make_node_sampler and not is_finished:
                rows = get_next_node_rows(state)
                feature_sampler = make_node_sampler(np.repeat(rows, sample.multiplicities[rows]))
                workspace = allocate_workspace(matrix, feature_sampler.subspace_size)
                max_splits = 1
        n_trees = len(seeds)
        n_splits = state.counters[SPLIT_COUNT]
        return TreeBatch(
            roots=state.links[:n_trees],
            children=state.links[n_trees : n_trees + 2 * n_splits],
            thresholds=state.thresholds[:n_splits],
            gains=state.gains[:n_splits],
            weight_counts=state.weight_counts[:n_splits],
            features=np.concatenate(feature_chunks),
            weights=np.concatenate(weight_chunks),
        )

    def _make_tree_options(self, sampler: FeatureSampler) -> TreeOptions:
        params = self.params
        max_depth = len(self.labels) if params.max_depth is None else params.max_depth
        if len(sampler.features) == 0:  # preprocessing dropped every column as constant
            max_depth = 0
        features = sampler.features
        if sampler.n_strong > 0:
            features = features[: sampler.n_strong]
        return TreeOptions(
            min_samples_split=params.n_min,
            max_depth=max_depth,
            is_oblique=params.split != "axis",
            oblique_split=ObliqueSplitOptions(
                discriminant=choose_discriminant_options(self.prepared, features, params.ridge),
                n_power_iterations=_POWER_ITERATIONS if params.multiclass == "leading" else 1,
                is_mixed=params.split == "mixed",
                markers=self.markers,
            ),
        )
