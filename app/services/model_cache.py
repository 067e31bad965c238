"""An in-memory cache of models, so that a prediction needs no database query."""

import asyncio
from collections import OrderedDict
from contextlib import suppress
from dataclasses import dataclass
from typing import NoReturn

from sqlalchemy import select
from sqlalchemy.exc import SQLAlchemyError

from app.core.artifact.model import Model
from app.models.database import Database
from app.models.orm import AliasRow, ModelRow
from app.services import registry
from app.services.errors import NotFoundError

POLL_INTERVAL_SECONDS = 0.4
# Bounds the size of the polling query when the models are small.
MAX_CACHED_MODELS = 1000


@dataclass(frozen=True)
class CachedModel:
    id: str
    model: Model


class ModelCache:
    """An LRU cache, bounded in bytes. Not thread-safe: call it only from the event loop."""

    def __init__(self, database: Database, max_bytes: int) -> None:
        self._database = database
        self._max_bytes = max_bytes
        self._models: OrderedDict[str, CachedModel] = OrderedDict()
        self._alias_targets: dict[str, str] = {}
        self._load_tasks: dict[str, asyncio.Task[CachedModel]] = {}
        self._invalidation_count = 0

    @property
    def nbytes(self) -> int:
        return sum(cached.model.nbytes for cached in self._models.values())

    async def get_model(self, reference: str) -> CachedModel:
        """Return the model for an id or an alias, loading it on a cache miss."""
        cached = self._models.get(self._alias_targets.get(reference, reference))
        if cached is not None:
            self._models.move_to_end(cached.id)
            return cached
        invalidation_count = self._invalidation_count
        model_id = await self._resolve_reference(reference)
        try:
            cached = self._models.get(model_id) or await self._load_model_once(model_id)
        except NotFoundError:
            # The alias may have been updated, and its model deleted, since it was resolved.
            if await self._resolve_reference(reference) == model_id:
                raise
            return await self.get_model(reference)
        if invalidation_count == self._invalidation_count and reference != model_id:
            self._alias_targets[reference] = model_id
        return cached

    def invalidate_reference(self, reference: str) -> None:
        """Evict a deleted model or an updated alias without waiting for the next poll."""
        self._invalidation_count += 1
        self._alias_targets.pop(reference, None)
        self._models.pop(reference, None)

    async def poll_changes(self) -> NoReturn:
        """Apply other replicas' deletions and alias updates. A database outage evicts nothing."""
        while True:
            await asyncio.sleep(POLL_INTERVAL_SECONDS)
            if not (self._models or self._alias_targets):
                continue
            with suppress(SQLAlchemyError):
                stale_references = await asyncio.to_thread(
                    self._find_stale_references, list(self._models), dict(self._alias_targets)
                )
                for reference in stale_references:
                    self.invalidate_reference(reference)

    async def _resolve_reference(self, reference: str) -> str:
        return (await asyncio.to_thread(registry.get_model, self._database, reference)).id

    async def _load_model_once(self, model_id: str) -> CachedModel:
        """Share one load between concurrent requests for `model_id`."""
        if model_id not in self._load_tasks:
            self._load_tasks[model_id] = asyncio.create_task(self._load_model(model_id))
        return await asyncio.shield(self._load_tasks[model_id])

    async def _load_model(self, model_id: str) -> CachedModel:
        try:
            model = await asyncio.to_thread(registry.load_stored_model, self._database, model_id)
        finally:
            del self._load_tasks[model_id]
        cached = CachedModel(model_id, model)
        self._models[model_id] = cached
        self._evict_models()
        return cached

    def _evict_models(self) -> None:
        """Evict down to the limits, but never the newest model, which a request is waiting for."""
        while len(self._models) > 1 and (
            len(self._models) > MAX_CACHED_MODELS or self.nbytes > self._max_bytes
        ):
            evicted_id, _ = self._models.popitem(last=False)
            self._alias_targets = {
                name: model_id
                for name, model_id in self._alias_targets.items()
                if model_id != evicted_id
            }

    def _find_stale_references(
        self, model_ids: list[str], alias_targets: dict[str, str]
    ) -> list[str]:
        model_query = select(ModelRow.id).where(ModelRow.id.in_(model_ids))
        alias_query = select(AliasRow.id, AliasRow.model_id).where(AliasRow.id.in_(alias_targets))
        with self._database.read() as session:
            existing_ids = set(session.scalars(model_query))
            current_targets = dict(session.execute(alias_query).all()) if alias_targets else {}
        stale_aliases = [
            name
            for name, model_id in alias_targets.items()
            if current_targets.get(name) != model_id
        ]
        return [*stale_aliases, *(set(model_ids) - existing_ids)]
