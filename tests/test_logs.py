import json
import subprocess
import sys

LOGGING_SCRIPT = """
import logging, warnings
import dbos
from app.logs import configure_logging

configure_logging("debug")
log = logging.getLogger("app")
log.info("two\\nlines", extra={"request_id": "r1", "status": 200})
log.info("surrogate", extra={"path": "\\udcff"})
logging.getLogger("dbos").info("password=secret")
logging.getLogger("dbos").warning("from the library")
value = "sec" + "ret"
warnings.warn(value)
try:
    try:
        open(value)
    except OSError:
        float(value)
except ValueError:
    log.exception("failed")
"""


def test_records_are_json_lines_without_user_data():
    output = subprocess.run(
        [sys.executable, "-c", LOGGING_SCRIPT], capture_output=True, text=True
    ).stderr
    info_record, surrogate_record, library_record, warning_record, error_record = map(
        json.loads, output.splitlines()
    )
    assert (
        info_record.items() >= {"message": "two\nlines", "request_id": "r1", "status": 200}.items()
    )
    assert "udcff" in surrogate_record["path"]
    assert library_record["logger"] == "dbos"
    assert warning_record["message"].startswith("UserWarning at")
    assert error_record["exception"]["type"] == "ValueError"
    assert error_record["exception"]["frames"]
    assert error_record["exception"]["cause"]["reason"] == "No such file or directory"
    assert "secret" not in output
