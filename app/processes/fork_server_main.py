"""Imported only by the fork server, whose sole startup hook is a list of modules to import."""

from app.processes.fork_server import initialize_fork_server

initialize_fork_server()
