"""The modules and kernels that the API's child processes load at startup."""

from importlib import import_module

from app.readers.read import warm_up_readers

PRELOADED_MODULES = (
    "app.api.codecs.bodies",
    "app.api.codecs.json",
    "app.api.codecs.tensors",
    "app.services.evaluations",
)


def preload_child_process() -> None:
    for module_name in PRELOADED_MODULES:
        import_module(module_name)
    warm_up_readers()
