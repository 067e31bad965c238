"""Real widefold and Postgres processes, for tests and benchmarks."""

import itertools
import json
import os
import random
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import httpx
import psutil
import psycopg

# Long enough for the first start, which compiles the kernels.
START_TIMEOUT_SECONDS = 600
WIDEFOLD_COMMAND = [sys.executable, "-c", "from app.cli.main import main; main()"]
# Below the ephemeral range, from which the kernel picks the ports of outgoing connections.
PORT_RANGE = range(20_000, 32_000)

_port_reservations = []


def reserve_port():
    """Return an unused TCP port that no other test process is given while this one runs.

    The reservation is a UDP socket with the same port number, so it survives server restarts.
    """
    for port in random.SystemRandom().sample(PORT_RANGE, 100):
        with suppress(OSError), ExitStack() as stack:
            reservation = stack.enter_context(socket.socket(type=socket.SOCK_DGRAM))
            reservation.bind(("127.0.0.1", port))
            socket.create_server(("127.0.0.1", port)).close()
            _port_reservations.append(stack.pop_all())
            return port
    raise OSError(f"No unused port was found in {PORT_RANGE}.")


def wait_until(condition, timeout=120, interval=0.1):
    """Poll `condition()` and return its first truthy result, or raise TimeoutError."""
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"{condition.__qualname__} was still false after {timeout} s")
        time.sleep(interval)
    return result


def build_environment(**settings):
    """Return this process's environment with its WIDEFOLD variables replaced by `settings`."""
    inherited = {name: value for name, value in os.environ.items() if "WIDEFOLD" not in name}
    return inherited | {f"WIDEFOLD_{name.upper()}": str(value) for name, value in settings.items()}


def has_exited(pid):
    with suppress(psutil.NoSuchProcess):
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    return True


def list_children(processes):
    children = []
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            children += process.children()
    return children


def _filter_by_command(processes, predicate):
    matches = []
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            if predicate(" ".join(process.cmdline())):
                matches.append(process)
    return matches


def find_postgres_directory():
    """Return the directory that contains initdb, or None. On Debian it is not on the PATH."""
    initdb = shutil.which("initdb") or max(
        Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=None
    )
    return Path(initdb).resolve().parent if initdb else None


class PostgresServer:
    """A temporary Postgres server on loopback. Use it as a context manager."""

    def __init__(self):
        self.port = reserve_port()
        self._database_numbers = itertools.count()
        self._user = "nobody" if os.geteuid() == 0 else None  # Postgres refuses to run as root

    def __enter__(self):
        self._directory = Path(tempfile.mkdtemp(prefix="widefold-postgres-"))
        if self._user:
            shutil.chown(self._directory, self._user)
        options = [
            "--no-sync",
            "--auth=trust",
            "--username=widefold",
            "--encoding=UTF8",
            "--locale=C",
        ]
        self._run_program("initdb", *options)
        self.start()
        return self

    def __exit__(self, *_):
        with suppress(subprocess.CalledProcessError):
            self.stop("immediate")
        shutil.rmtree(self._directory)

    def start(self):
        options = f"-p {self.port} -h 127.0.0.1 -k '' -c fsync=off"
        self._run_program("pg_ctl", "start", "--wait", "--log=log", f"--options={options}")

    def stop(self, mode="fast"):
        """Stop the server. `mode="immediate"` simulates a crash."""
        self._run_program("pg_ctl", "stop", "--wait", f"--mode={mode}")

    def get_url(self, name):
        return f"postgresql://widefold@127.0.0.1:{self.port}/{name}"

    def create_database(self, directory=None):
        """Create an empty database, stored in `directory` if specified, and return its URL."""
        name = f"test_{next(self._database_numbers)}"
        statement = f"CREATE DATABASE {name}"
        with psycopg.connect(self.get_url("postgres"), autocommit=True) as connection:
            if directory:
                if self._user:
                    shutil.chown(directory, self._user)
                connection.execute(f"CREATE TABLESPACE {name} LOCATION '{directory}'")
                statement += f" TABLESPACE {name}"
            connection.execute(statement)
        return self.get_url(name)

    def _run_program(self, program, *args):
        command = [find_postgres_directory() / program, "--pgdata=data", *args]
        subprocess.run(
            command, cwd=self._directory, user=self._user, check=True, capture_output=True
        )


@contextmanager
def create_temporary_database(backend):
    """Yield the URL of an empty database, and its Postgres server (None for SQLite)."""
    if backend == "postgres":
        with PostgresServer() as postgres:
            yield postgres.create_database(), postgres
    else:
        with tempfile.TemporaryDirectory(prefix="widefold-sqlite-") as directory:
            yield f"sqlite:///{directory}/widefold.db", None


class ServerProcess:
    """A `widefold serve` process. Use it as a context manager.

    `args` are command-line options, `settings` are fields of `Settings`, and `env` holds other
    environment variables. Without `database_url` it uses a private SQLite file. Each instance has
    a separate TMPDIR, which simulates a separate machine. `client` sends the first API key.
    `start` restarts the process after `stop` or `kill`.
    """

    def __init__(self, database_url=None, *args, env=None, **settings):
        self.directory = Path(tempfile.mkdtemp(prefix="widefold-server-"))
        self.port = reserve_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.args = [str(arg) for arg in args]
        settings = {"database_url": database_url or "", "data_dir": self.directory} | settings
        self.env = build_environment(**settings) | {"TMPDIR": str(self.directory)} | (env or {})
        api_key = self.env.get("WIDEFOLD_API_KEYS", "").partition(",")[0]
        headers = {"Authorization": f"Bearer {api_key}"} if api_key else {}
        self.client = httpx.Client(base_url=self.url, headers=headers, timeout=120, trust_env=False)
        self.process = None
        self.working_directory = None  # set it to the checkout of another release to run that

    def __enter__(self):
        try:
            return self.start()
        except BaseException:
            self.__exit__()
            raise

    def __exit__(self, *_):
        self.stop()
        self.client.close()
        shutil.rmtree(self.directory)

    @property
    def pid(self):
        return self.process.pid

    @property
    def log(self):
        """Return the output of all its processes, across restarts."""
        return (self.directory / "log").read_text(errors="replace")

    def get_log_events(self, message):
        """Return the parsed log records whose message is `message`."""
        lines = self.log.split("\n")[:-1]
        return [json.loads(line) for line in lines if f'"message":"{message}"' in line]

    def start(self, wait=True):
        command = [*WIDEFOLD_COMMAND, *self._build_arguments()]
        with (self.directory / "log").open("ab") as log:
            self.process = subprocess.Popen(
                command, env=self.env, cwd=self.working_directory, stdout=log, stderr=log
            )
        if wait:
            self.wait_until_ready()
        return self

    def wait_until_ready(self):
        wait_until(
            lambda: self.process.poll() is not None or self.is_ready(), START_TIMEOUT_SECONDS
        )
        if self.process.poll() is not None:
            raise RuntimeError(f"widefold exited with {self.process.returncode}:\n{self.log}")

    def is_ready(self):
        with suppress(httpx.TransportError):
            return self.client.get("/health/ready").status_code == 200

    def stop(self):
        """Send SIGTERM, wait for the process to exit, and return its exit code."""
        if self.process is None:
            return None
        self.process.send_signal(signal.SIGCONT)
        self.process.terminate()
        try:
            return self.process.wait(60)
        finally:
            self.kill()

    def kill(self):
        self.process.kill()
        self.process.wait()

    def get_descendants(self):
        with suppress(psutil.NoSuchProcess):
            return psutil.Process(self.pid).children(recursive=True)
        return []

    def get_job_workers(self):
        return _filter_by_command(
            self.get_descendants(), lambda line: line.endswith("widefold-worker")
        )

    def get_fork_servers(self):
        """Return each job worker's fork server. Its other child is the resource tracker."""
        children = list_children(self.get_job_workers())
        return _filter_by_command(children, lambda line: "multiprocessing.forkserver" in line)

    def get_training_processes(self):
        return list_children(self.get_fork_servers())

    def _build_arguments(self):
        return ["serve", "--port", str(self.port), *self.args]


class WorkerProcess(ServerProcess):
    """A `widefold worker` process."""

    def is_ready(self):
        return any(event["pid"] == self.pid for event in self.get_log_events("worker ready"))

    def get_job_workers(self):
        return [psutil.Process(self.pid)] if self.process.poll() is None else []

    def _build_arguments(self):
        return ["worker"]


@contextmanager
def run_concurrently(*servers):
    """Start all `servers` at once, wait until they are ready, and stop them on exit."""
    with ExitStack() as stack:
        for server in servers:
            stack.push(server)
            server.start(wait=False)
        for server in servers:
            server.wait_until_ready()
        yield
