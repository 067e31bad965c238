"""Routes that create, update, roll back, list and delete model aliases."""

import asyncio
from typing import Annotated

from fastapi import APIRouter, Path
from pydantic import BaseModel, Field

from app.api.dependencies import AppStateDependency, FilterQuery, PaginationDependency
from app.services import aliases
from app.services.resources import ResourceName
from widefold.schemas.aliases import ALIAS_NAME_PATTERN, Alias
from widefold.schemas.base import Page

router = APIRouter(prefix="/v1/aliases", tags=["aliases"])

# The pattern only documents the rule. The service enforces it, with a more helpful message.
AliasNamePath = Annotated[str, Path(json_schema_extra={"pattern": ALIAS_NAME_PATTERN})]


class AliasTarget(BaseModel, extra="forbid"):
    model_id: ResourceName = Field(description="A model id or another alias.")


@router.put("/{name}")
async def set_alias(state: AppStateDependency, name: AliasNamePath, target: AliasTarget) -> Alias:
    """Create or update an alias. It is then accepted wherever a model id is."""
    alias = await asyncio.to_thread(aliases.set_alias, state.database, name, target.model_id)
    state.model_cache.invalidate_reference(name)
    return alias


@router.post("/{name}/rollback")
async def roll_back_alias(state: AppStateDependency, name: str) -> Alias:
    """Point an alias to its previous model. A second rollback undoes the first."""
    alias = await asyncio.to_thread(aliases.roll_back_alias, state.database, name)
    state.model_cache.invalidate_reference(name)
    return alias


@router.get("")
def list_aliases(
    state: AppStateDependency, pagination: PaginationDependency, model_id: FilterQuery = None
) -> Page[Alias]:
    return aliases.list_aliases(state.database, pagination, model_id)


@router.get("/{name}")
def get_alias(state: AppStateDependency, name: str) -> Alias:
    return aliases.get_alias(state.database, name)


@router.delete("/{name}", status_code=204)
async def delete_alias(state: AppStateDependency, name: str) -> None:
    await asyncio.to_thread(aliases.delete_alias, state.database, name)
    state.model_cache.invalidate_reference(name)
