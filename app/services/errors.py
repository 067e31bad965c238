"""Errors caused by the state of the service rather than by the input."""


class NotFoundError(Exception):
    """No resource has the requested id."""


class ConflictError(Exception):
    """The resource is in use, or its state does not allow the operation."""


class OverloadedError(Exception):
    """The server or the job queue is at capacity; the same request may succeed later."""


class ProcessKilledError(Exception):
    """A child process was killed externally; the same request may succeed later."""
