"""The documented commands run as printed, and the command-line reference is complete."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from typer.main import get_command

from app.cli.main import build_cli
from widefold import Client
from widefold.client import DEFAULT_URL

PROJECT_ROOT = Path(__file__).parent.parent
INTERPRETER_COMMANDS = {
    "bash": ["bash", "-e", "-o", "pipefail", "-x", "-c"],
    "python": [sys.executable, "-c"],
}


def extract_code_blocks(markdown, language):
    return re.findall(rf"^```{language}\n(.*?)^```$", markdown, re.MULTILINE | re.DOTALL)


@pytest.mark.parametrize("document_path", ["README.md", "docs/tutorial.md"])
def test_code_blocks_run(document_path, sqlite_server, tmp_path):
    """Run the `bash` blocks in order, then the `python` blocks. Skip `sh` and `text` blocks."""
    markdown = (PROJECT_ROOT / document_path).read_text().replace(DEFAULT_URL, sqlite_server.url)
    assert extract_code_blocks(markdown, "bash")
    environment = os.environ | {
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        "WIDEFOLD_URL": sqlite_server.url,
        "no_proxy": "127.0.0.1",
    }
    for language, command in INTERPRETER_COMMANDS.items():
        script = "".join(extract_code_blocks(markdown, language))
        result = subprocess.run(
            [*command, script], cwd=tmp_path, env=environment, capture_output=True, text=True
        )
        assert result.returncode == 0, result.stdout + result.stderr


def test_reference_lists_all_commands_options_and_client_methods():
    markdown = (PROJECT_ROOT / "docs/command-line.md").read_text()
    commands = get_command(build_cli()).commands
    option_names = {
        name
        for command in commands.values()
        for parameter in command.params
        for name in parameter.opts
    }
    expected_names = [
        *(f"`{name}" for name in commands),
        *(name for name in option_names if name.startswith("--")),
        *(f"`{name}(" for name in vars(Client) if not name.startswith("_")),
    ]
    assert [name for name in expected_names if name not in markdown] == []
