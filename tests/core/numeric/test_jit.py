import ast
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import app
from app.core.numeric import jit

HELPER_SOURCE = """
from app.core.jit import inlined
@inlined
def add_offset(value):
    return value + {offset}
"""
KERNEL_SOURCE = """
from app.core.jit import kernel
from app.core.helper import add_offset
@kernel()
def call_helper(value):
    return add_offset(value)
"""


@pytest.fixture
def package_directory(tmp_path):
    """Create a package whose only kernel calls a helper in another module."""
    directory = tmp_path / "app" / "core"
    directory.mkdir(parents=True)
    (directory.parent / "__init__.py").touch()
    (directory / "__init__.py").touch()
    shutil.copy(jit.__file__, directory)
    (directory / "helper.py").write_text(HELPER_SOURCE.format(offset=1))
    (directory / "caller.py").write_text(KERNEL_SOURCE)
    return directory


def run_kernel(package_directory, home_directory):
    """Call the kernel in a new process. Return its result and whether the cache was hit."""
    script = (
        "from app.core.caller import call_helper; "
        "print(call_helper(1), len(call_helper.stats.cache_hits))"
    )
    output = subprocess.check_output(
        [sys.executable, "-B", "-c", script],
        cwd=package_directory.parents[1],
        env={"PATH": os.environ["PATH"], "HOME": str(home_directory)},
    )
    result, cache_hit_count = map(int, output.split())
    return result, cache_hit_count > 0


def test_cache_is_invalidated_by_helper_change_or_corrupt_index(package_directory, tmp_path):
    assert run_kernel(package_directory, tmp_path) == (2, False)
    assert run_kernel(package_directory, tmp_path) == (2, True)
    (package_directory / "helper.py").write_text(HELPER_SOURCE.format(offset=5))
    assert run_kernel(package_directory, tmp_path) == (6, False)
    next(package_directory.glob("__pycache__/*.nbi")).write_bytes(b"corrupt")
    assert run_kernel(package_directory, tmp_path) == (6, False)
    assert run_kernel(package_directory, tmp_path) == (6, True)


def test_kernel_runs_in_read_only_installation(package_directory, tmp_path):
    # Unlike permissions, a regular file at the directory's path also prevents writes by root.
    unwritable_path = package_directory / "__pycache__"
    unwritable_path.touch()
    assert run_kernel(package_directory, home_directory=unwritable_path) == (2, False)
    assert run_kernel(package_directory, tmp_path) == (2, False)
    assert run_kernel(package_directory, tmp_path) == (2, True)


def test_kernel_modules_import_constants_only_from_hashed_sources():
    """Numba compiles constants and named tuples into a kernel, so the digest must cover them."""
    sources = jit.find_kernel_sources()
    root = Path(app.__path__[0]).parent
    kernel_count = 0
    for path in sources:
        tree = ast.parse(path.read_text())
        imported_from = {
            alias.asname or alias.name: root / f"{node.module.replace('.', '/')}.py"
            for node in tree.body
            if isinstance(node, ast.ImportFrom) and node.module.startswith("app.")
            for alias in node.names
        }
        for function in filter(is_compiled_function, tree.body):
            kernel_count += 1
            nodes = (node for statement in function.body for node in ast.walk(statement))
            used_names = {node.id for node in nodes if isinstance(node, ast.Name)}
            for name in used_names & imported_from.keys():
                assert imported_from[name] in sources, f"{function.name} uses {name}"
    assert kernel_count > 50


def is_compiled_function(node):
    decorators = map(ast.unparse, getattr(node, "decorator_list", []))
    return any(name.startswith(("kernel", "inlined", "subroutine")) for name in decorators)
