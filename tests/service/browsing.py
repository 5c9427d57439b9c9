"""Fixtures and helpers for the tests of the page in headless Chromium.

It is imported before it is a plugin: PYTEST_DONT_REWRITE.
"""

import os
import re
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

CHROMIUM = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
PHONE = {"viewport": {"width": 360, "height": 740}, "has_touch": True, "is_mobile": True}
WAIT_MS = 30_000
LEARNING_MS = 60_000

expect.set_options(timeout=WAIT_MS)


@pytest.fixture(scope="module")
def browser():
    if not CHROMIUM and not os.environ.get("CI"):
        pytest.skip("there is no Chromium on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM)


@pytest.fixture
def open_page(browser):
    """Fails the test on any script error, alert, or request that leaves loopback."""
    faults, contexts = [], []

    def open_(**options):
        contexts.append(context := browser.new_context(reduced_motion="reduce", **options))
        context.on("weberror", lambda failure: faults.append(failure.error))
        context.on("console", lambda line: "Content Security Policy" in line.text and faults.append(line.text))
        context.on("dialog", lambda dialog: dialog.accept() if dialog.type == "confirm" else faults.append(dialog))
        context.on("request", lambda r: re.match(r"(blob:)?https?://127.0.0.1:|data:", r.url) or faults.append(r))
        return context.new_page()

    yield open_
    for context in contexts:
        context.close()
    assert not faults, faults


@pytest.fixture
def page(open_page):
    return open_page()


def press(page, name):
    view = page.locator("main, #toast")
    view.get_by_role("button", name=name).or_(view.get_by_role("link", name=name)).first.click()


def summary_says(page, text):
    expect(page.locator(".summary")).to_contain_text(text, timeout=LEARNING_MS)


def order(page, side="ours"):
    return page.locator(f".{side} .card").evaluate_all("cards => cards.map(card => Number(card.dataset.index))")


def shows_picture(image):
    image.scroll_into_view_if_needed()
    expect(image).not_to_have_js_property("naturalWidth", 0)


def saved(page, button):
    with page.expect_download() as download:
        press(page, button)
    return download.value
