import threading

from app.jobs.notifications import listen_for_jobs, notify_workers
from app.models.orm import WorkerRow, get_utc_now


def test_listener_receives_each_notification(database):
    callbacks = threading.Semaphore(0)
    stop_event = threading.Event()
    listener = threading.Thread(
        target=listen_for_jobs, args=(database, callbacks.release, stop_event)
    )
    listener.start()
    try:
        assert callbacks.acquire(timeout=60)  # the initial callback, which covers earlier jobs
        for worker_id in "ab":
            assert not callbacks.acquire(timeout=0.1)
            with database.write() as session:
                session.add(WorkerRow(id=worker_id, seen_at=get_utc_now()))
                notify_workers(database, session)
            assert callbacks.acquire(timeout=60)
    finally:
        stop_event.set()
        listener.join()
