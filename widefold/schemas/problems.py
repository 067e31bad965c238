"""The RFC 9457 problem document that is the body of an error response."""

from pydantic import BaseModel, Field


class ProblemDetails(BaseModel):
    type: str = "about:blank"
    title: str
    status: int
    detail: str = Field(description="The cause and the remedy.")
    field: str | None = Field(None, description="The option to set for an ambiguous file.")
    candidates: list[str] | None = Field(None, description="Possible values of `field`.")
