import asyncio
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

import psutil
import pytest

from app.core.errors import InputError
from app.processes.child import (
    ChildCrashedError,
    ChildMemoryError,
    ChildProcess,
    ChildTimeoutError,
)
from tests.harness import has_exited, wait_until
from tests.processes import child_functions

MIB = 1024**2
LIMITS = {"timeout": 60, "max_memory_bytes": 1024 * MIB}
PARENT_SCRIPT = """
import asyncio, os, sys
print("main imported", flush=True)
sys.path[:] = {sys_path!r}
from app.processes.child import ChildProcess
from tests.processes import child_functions
child = ChildProcess(child_functions.{preload})
asyncio.run(child.call(child_functions.{function}, timeout=600, max_memory_bytes=2**30))
"""
pytestmark = pytest.mark.anyio
only_linux = pytest.mark.skipif(sys.platform != "linux", reason="requires Linux")
both_event_loops = pytest.mark.parametrize(
    "anyio_backend", ["asyncio", ("asyncio", {"use_uvloop": True})], ids=["asyncio", "uvloop"]
)


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture(autouse=True)
def restore_environment():
    """Keep the fork server's environment variables from leaking into other tests."""
    with mock.patch.dict(os.environ):
        yield


@pytest.fixture
async def child(anyio_backend):
    """Return a child process that starts on its first call."""
    child = ChildProcess(child_functions.record_preload)
    yield child
    await child.close()


async def assert_preloaded_once(child):
    get_preloader_pid = os.getppid if sys.platform == "linux" else os.getpid
    expected_pid = await child.call(get_preloader_pid, **LIMITS)
    assert await child.call(child_functions.get_preload_pids, **LIMITS) == [expected_pid]


@contextmanager
def run_parent_script(directory, preload, function):
    """Run a script without a `__main__` guard that calls `function` and never closes its child."""
    script = directory / "parent.py"
    script.write_text(PARENT_SCRIPT.format(sys_path=sys.path, preload=preload, function=function))
    (directory / "pid").touch()
    env = os.environ | {"PID_FILE": str(directory / "pid"), "TMPDIR": str(directory)}
    with subprocess.Popen([sys.executable, script], env=env, stdout=subprocess.PIPE) as parent:
        try:
            yield parent
        finally:
            parent.kill()


@both_event_loops
async def test_calls_share_one_preloaded_low_priority_process(child):
    pids = await asyncio.gather(*(child.call(os.getpid, **LIMITS) for _ in range(3)))
    assert len(set(pids)) == 1
    await assert_preloaded_once(child)
    assert psutil.Process(pids[0]).nice() == min(19, os.nice(0) + 10)
    if sys.platform == "linux":
        assert Path(f"/proc/{pids[0]}/oom_score_adj").read_text() == "1000\n"
    payload = os.urandom(5 * MIB)
    assert await child.call(bytes, payload, **LIMITS) == payload


@both_event_loops
async def test_exception_propagates_without_replacing_process(child):
    pid = await child.call(os.getpid, **LIMITS)
    with pytest.raises(InputError, match="no such column") as exc_info:
        await child.call(child_functions.raise_input_error, **LIMITS)
    assert exc_info.value.in_child["frames"][-1].endswith("raise_input_error")
    with pytest.raises(RuntimeError, match="UnpicklableError"):
        await child.call(child_functions.raise_unpicklable_error, **LIMITS)
    assert await child.call(os.getpid, **LIMITS) == pid


@both_event_loops
@pytest.mark.parametrize(
    ("call", "limits", "expected_error"),
    [
        ((signal.raise_signal, signal.SIGKILL), {}, ChildCrashedError),
        ((time.sleep, 60), {"timeout": 0.1}, ChildTimeoutError),
        (
            (child_functions.retain_memory, 120 * MIB, 60),
            {"max_memory_bytes": 100 * MIB},
            ChildMemoryError,
        ),
        ((bytearray, 2**60), {}, ChildMemoryError),
    ],
)
async def test_call_succeeds_after_failed_call(child, call, limits, expected_error):
    with pytest.raises(expected_error):
        await child.call(*call, **LIMITS | limits)
    await assert_preloaded_once(child)


@both_event_loops
@pytest.mark.parametrize(
    ("call", "exit_code", "was_killed"),
    [
        ((signal.raise_signal, signal.SIGKILL), -9, True),
        ((signal.raise_signal, signal.SIGUSR1), -signal.SIGUSR1, False),
        ((os._exit, 3), 3, False),
    ],
)
async def test_crash_reports_exit_code(child, call, exit_code, was_killed):
    with pytest.raises(ChildCrashedError) as exc_info:
        await child.call(*call, **LIMITS)
    assert (exc_info.value.exit_code, exc_info.value.was_killed) == (exit_code, was_killed)


@both_event_loops
async def test_kill_during_reply_raises_crash(child):
    def kill_when_socket_is_full(pid):
        wait_until(lambda: psutil.Process(pid).status() == psutil.STATUS_SLEEPING)
        os.kill(pid, signal.SIGKILL)

    with pytest.raises(ChildCrashedError) as exc_info:
        await child.call(
            child_functions.send_pid_and_return_bytes,
            20 * MIB,
            on_progress=kill_when_socket_is_full,
            **LIMITS,
        )
    assert exc_info.value.was_killed


async def start_sleeping_call(child):
    """Return the task of a call that does not finish, and the pid of the process that runs it."""
    pids = []
    task = asyncio.create_task(
        child.call(child_functions.send_pid_and_sleep, on_progress=pids.append, **LIMITS)
    )
    [pid] = await asyncio.to_thread(wait_until, pids.copy)
    return task, pid


@both_event_loops
async def test_cancellation_kills_process(child):
    task, pid = await start_sleeping_call(child)
    task.cancel()
    assert await child.call(os.getpid, **LIMITS) != pid
    wait_until(lambda: has_exited(pid))


async def test_fork_server_kill_during_call_raises_crash(child):
    task, pid = await start_sleeping_call(child)
    psutil.Process(pid).parent().kill()
    with pytest.raises(ChildCrashedError) as exc_info:
        await task
    assert exc_info.value.was_killed
    await assert_preloaded_once(child)


@both_event_loops
async def test_idle_child_and_fork_server_are_replaced_after_kill(child):
    child_pid = await child.call(os.getpid, **LIMITS)
    fork_server_pid = await child.call(os.getppid, **LIMITS)
    os.kill(child_pid, signal.SIGKILL)
    assert await child.call(os.getppid, **LIMITS) == fork_server_pid
    child_pid = await child.call(os.getpid, **LIMITS)
    os.kill(fork_server_pid, signal.SIGKILL)
    wait_until(lambda: has_exited(fork_server_pid) and has_exited(child_pid))
    assert await child.call(os.getppid, **LIMITS) != fork_server_pid


async def test_sigint_and_sigterm_are_ignored(child):
    pid = await child.call(os.getpid, **LIMITS)
    await child.call(child_functions.send_stop_signals, **LIMITS)
    assert await child.call(os.getpid, **LIMITS) == pid


@both_event_loops
@pytest.mark.parametrize(
    "preload", [child_functions.raise_input_error, child_functions.import_missing_module]
)
async def test_preload_failure_raises_crash(preload):
    child = ChildProcess(preload)
    with pytest.raises(ChildCrashedError):
        await child.start()
    await child.close()


@only_linux
async def test_preload_does_not_block_event_loop_or_close(tmp_path):
    pid_file = tmp_path / "pid"
    pid_file.touch()
    os.environ["PID_FILE"] = str(pid_file)
    child = ChildProcess(child_functions.block_preload)
    start_task = asyncio.create_task(child.start())
    fork_server_pid = int(await asyncio.to_thread(wait_until, pid_file.read_text))
    await child.close()
    with pytest.raises(ChildCrashedError):
        await start_task
    assert has_exited(fork_server_pid)


@both_event_loops
async def test_process_is_replaced_after_memory_growth(child):
    pid = await child.call(child_functions.retain_memory, 300 * MIB, **LIMITS)
    wait_until(lambda: has_exited(pid))


async def test_long_temp_directory_is_supported(child, tmp_path, monkeypatch):
    temp_directory = tmp_path / ("x" * 120)
    temp_directory.mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(temp_directory))
    await assert_preloaded_once(child)


async def test_child_is_replaced_after_socket_is_deleted(child, monkeypatch):
    with tempfile.TemporaryDirectory(dir="/tmp") as temp_directory:
        monkeypatch.setattr(tempfile, "tempdir", temp_directory)
        pid = await child.call(os.getpid, **LIMITS)
        [socket_directory] = Path(temp_directory).iterdir()
        shutil.rmtree(socket_directory)
        os.kill(pid, signal.SIGKILL)
        await assert_preloaded_once(child)
        await child.close()
        assert list(Path(temp_directory).iterdir()) == []


async def test_working_directory_is_not_imported_or_required(child, tmp_path, monkeypatch):
    (tmp_path / "app").mkdir()
    (tmp_path / "app" / "__init__.py").touch()
    monkeypatch.setattr(sys, "path", [os.path.realpath(entry) for entry in sys.path])
    monkeypatch.chdir(tmp_path)
    pid = await child.call(os.getpid, **LIMITS)
    shutil.rmtree(tmp_path)
    os.kill(pid, signal.SIGKILL)
    await assert_preloaded_once(child)


def test_parent_exits_without_close_and_main_is_imported_once(tmp_path):
    with run_parent_script(tmp_path, "record_preload", "get_preload_pids") as parent:
        output, _ = parent.communicate(timeout=120)
    assert (parent.returncode, output) == (0, b"main imported\n")


@pytest.mark.parametrize("preload", ["record_preload", "block_preload"])
def test_busy_descendants_exit_when_parent_is_killed(tmp_path, preload):
    with run_parent_script(tmp_path, preload, "hold_gil") as parent:
        busy_pid = int(wait_until((tmp_path / "pid").read_text))
        pids = [process.pid for process in psutil.Process(parent.pid).children(recursive=True)]
    assert busy_pid in pids
    wait_until(lambda: all(map(has_exited, pids)))
