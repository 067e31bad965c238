import os
import subprocess

from app.processes.fork_server import remove_orphaned_socket_directories


def test_only_socket_directories_of_exited_processes_are_removed(tmp_path):
    with subprocess.Popen(["true"]) as exited_process:
        exited_process.wait()
    retained_names = {f"widefold-fork-{os.getpid()}-a", "widefold-fork-other", "widefold-upload-1"}
    for name in (*retained_names, f"widefold-fork-{exited_process.pid}-a"):
        (tmp_path / name).mkdir()
    remove_orphaned_socket_directories(tmp_path)
    assert {path.name for path in tmp_path.iterdir()} == retained_names
