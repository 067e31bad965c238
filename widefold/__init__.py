"""The HTTP client for a widefold server.

The exports are imported lazily, so that importing `widefold.schemas` does not import httpx.
"""

from importlib import import_module
from typing import TYPE_CHECKING

__all__ = ["Client", "JobError", "WidefoldError"]

if TYPE_CHECKING:
    from widefold.client import Client
    from widefold.errors import JobError, WidefoldError
else:
    _EXPORT_MODULES = {"Client": "client", "JobError": "errors", "WidefoldError": "errors"}

    def __getattr__(name: str) -> type:
        if name not in _EXPORT_MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        module = import_module(f"{__name__}.{_EXPORT_MODULES[name]}")
        return getattr(module, name)
