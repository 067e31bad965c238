"""Types that all resources share."""

from typing import Generic, TypeVar

from pydantic import BaseModel, ConfigDict, Field


class Record(BaseModel):
    """An immutable stored result. A field that a later release adds must have a default."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False)


class Notice(BaseModel, frozen=True):
    """A warning: a non-fatal condition that is reported to the user."""

    code: str
    message: str


ItemT = TypeVar("ItemT")


class Page(BaseModel, Generic[ItemT]):
    total: int = Field(description="Number of items on all pages.")
    items: list[ItemT]
