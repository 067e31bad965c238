import os
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.harness import ServerProcess

API_KEY = "console-key-0123456789abcdef"
PREDICT_KEY = "predict-key-0123456789abcdef"
BROWSER_TIMEOUT_MS = 60_000
LOCAL_URL_PREFIXES = ("http://127.0.0.1:", "blob:", "data:", "file:")


@pytest.fixture(scope="session")
def authenticated_server():
    """Yield a server that requires a key, with the attributes `api_key` and `predict_key`."""
    with ServerProcess(api_keys=API_KEY, predict_keys=PREDICT_KEY) as server:
        server.api_key = API_KEY
        server.predict_key = PREDICT_KEY
        yield server


# Not session-scoped: Playwright's event loop stays running in this thread until teardown, and
# asynchronous tests in other modules cannot start theirs.
@pytest.fixture(scope="module")
def browser():
    executable_path = shutil.which("chromium")
    if not executable_path:
        fail_or_skip = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
        fail_or_skip("Chromium is not installed")
    expect.set_options(timeout=BROWSER_TIMEOUT_MS)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=executable_path)


@pytest.fixture
def page(browser):
    """Yield a page; fail on a script error, a dialog, a remote request or a CSP violation."""
    context = browser.new_context(
        viewport={"width": 1280, "height": 800}, permissions=["clipboard-read", "clipboard-write"]
    )
    context.set_default_timeout(BROWSER_TIMEOUT_MS)
    errors = []

    def record_dialog(dialog):
        errors.append(dialog.message)
        dialog.dismiss()

    def record_remote_request(request):
        if not request.url.startswith(LOCAL_URL_PREFIXES):
            errors.append(request.url)

    def record_csp_violation(message):
        if "Content Security" in message.text:
            errors.append(message.text)

    page = context.new_page()
    page.on("pageerror", errors.append)
    page.on("dialog", record_dialog)
    page.on("request", record_remote_request)
    page.on("console", record_csp_violation)
    yield page
    context.close()
    assert errors == []
