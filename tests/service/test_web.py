"""The page in headless Chromium, against the real server and stand-in engines."""

import asyncio
import os
import re
import shutil
import threading

import pytest
from playwright.sync_api import expect, sync_playwright

from bagrank.corpus.records import content_id
from tests.corpus.standins import answer
from tests.service.serving import SIDE, cat, data_uri, eventually, fetch, noisy_page, nose, other

CHROMIUM = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
MARKUP = "<img src=x onerror=alert(1)>"

pytestmark = pytest.mark.skipif(not CHROMIUM and not os.environ.get("CI"), reason="there is no Chromium on PATH")
expect.set_options(timeout=45_000)


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM)


@pytest.fixture
def page(browser):
    """Fails the test on any script error, alert, or request that leaves loopback."""
    faults = []
    with browser.new_context(reduced_motion="reduce") as context:
        opened = context.new_page()
        opened.on("pageerror", faults.append)
        opened.on("console", lambda message: "Content Security Policy" in message.text and faults.append(message.text))
        opened.on("dialog", lambda dialog: dialog.accept() if dialog.type == "confirm" else faults.append(dialog))
        opened.on("request", lambda sent: re.match(r"(blob:)?http://127.0.0.1:|data:", sent.url) or faults.append(sent))
        yield opened
    assert not faults


def order(page, side):
    return page.locator(f".{side} .card").evaluate_all("cards => cards.map(card => Number(card.dataset.index))")


def test_search_from_the_sense_to_feedback_and_undo(page, server, internet):
    internet.add_item("Q1", "a band", wikipedias=30, en="tabby")
    internet.add_item("Q2", "striped cat", en="tabby", de="Tigerkatze")
    internet.results["tabby"] = internet.add_images(noisy_page(0))
    internet.results["Tigerkatze"] = internet.add_images(noisy_page(4))
    watched = threading.Event()

    async def once_watched(request):
        await asyncio.to_thread(watched.wait, 120)
        return await answer(404)(request)

    internet.results["Tigerkatze"].append(internet.add("/late.jpg", once_watched))
    page.goto(server.http)
    expect(page.get_by_label("Keyword", exact=True)).to_be_focused()
    page.keyboard.type("tabby\n")
    page.get_by_role("button", name="striped cat").click()
    expect(page.get_by_role("progressbar").first).to_be_visible()
    watched.set()
    expect(page.locator(".summary")).to_contain_text("version 1")
    assert server.core.reranker.store.category("tabby").sense.id == "Q2"
    before = order(page, "ours")
    assert order(page, "given") == sorted(before)
    assert {0, 1} <= set(before[len(before) // 2 :])  # each engine's first result is no cat
    page.wait_for_function("() => document.querySelector('.ours img').naturalWidth > 0")

    page.locator(".ours .right").last.focus()
    page.keyboard.press("ArrowLeft")
    page.keyboard.press("Enter")
    expect(page.locator(".summary")).to_contain_text("version 2")
    assert order(page, "ours").index(before[-2]) < len(before) - 2
    expect(page.locator(f".ours [data-index='{before[-2]}'] .right")).to_have_attribute("aria-pressed", "true")
    expect(page.locator(".ours .right").nth(-2)).to_be_focused()
    page.get_by_role("button", name="Undo").click()
    expect(page.locator(".summary")).to_contain_text("version 1")
    assert order(page, "ours") == before


def test_dropped_images_are_ranked_and_marked_with_no_request_to_the_web(page, server, internet):
    asked = len(internet.log)
    images = {"coffee.jpg": other(0), "a.jpg": cat(1), "broken.jpg": b"?", "b.jpg": cat(2), "c.jpg": cat(50)}
    page.set_viewport_size({"width": 360, "height": 740})
    page.goto(f"{server.http}/#/images")
    make = """images => {
        const transfer = new DataTransfer();
        for (const [name, bytes] of images) transfer.items.add(new File([new Uint8Array(bytes)], name));
        return transfer;
    }"""
    transfer = page.evaluate_handle(make, [[name, list(data)] for name, data in images.items()])
    page.locator(".drop").dispatch_event("drop", {"dataTransfer": transfer})
    page.locator("[type=file]").set_input_files({"name": "x.jpg", "mimeType": "image/jpeg", "buffer": other(1)})
    expect(page.locator(".drop")).to_contain_text("6 images")
    page.get_by_label("Query").fill("a tabby cat")
    page.keyboard.press("Enter")
    expect(page.locator(".summary")).to_contain_text("learned from this list")
    before = order(page, "ours")
    assert (set(before[:3]), before[-1]) == ({1, 3, 4}, 2)
    expect(page.locator(".ours .card").last).to_contain_text("not an image")

    page.locator(".ours .right").nth(4).dblclick()
    expect(page.locator(".summary")).to_contain_text("trained model")
    assert order(page, "ours").index(before[4]) < 4
    page.get_by_role("button", name="Your order").click()
    expect(page.locator(".given")).to_be_visible()
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
    page.goto(f"{server.http}/#/categories/a%20tabby%20cat")
    expect(page.locator(".marked img")).to_have_count(1)
    expect(page.locator("main")).to_contain_text("Model version 1")
    assert len(internet.log) == asked


def test_categories_show_weights_and_export(page, server):
    page.goto(f"{server.http}/#/categories")
    page.get_by_role("link", name=re.compile(r"^cat\b")).click()
    expect(page.locator(".bag")).to_have_count(2)
    shares = [float(text[:-1]) for text in page.locator(".bag").first.locator(".weight").all_inner_texts()]
    assert sum(shares) == pytest.approx(100, abs=1)
    assert shares[0] > shares[-1]
    with page.expect_download() as download:
        page.get_by_role("button", name="Export").click()
    assert download.value.suggested_filename == "cat.zip"
    assert download.value.path().read_bytes().startswith(b"PK")


def test_keywords_and_credits_stay_text_and_a_category_is_deleted(page, server, internet):
    keyword = f"cat/../{MARKUP} 100%"
    credit = {"template": "images.html", "engine": "bing images", "title": MARKUP, "url": "javascript:alert(1)"}
    results = [credit | {"img_src": url} for url in internet.add_images(noisy_page(40))]
    internet.once["/searxng/search"].append(answer(body={"results": results, "unresponsive_engines": []}))
    page.goto(server.http)
    page.get_by_label("Keyword", exact=True).fill(keyword)
    page.keyboard.press("Enter")
    expect(page.locator(".ours .caption").first).to_have_text(MARKUP)
    assert page.locator("img[src=x], a[href^=javascript]").count() == 0
    page.get_by_role("link", name="Bags and export").click()
    expect(page.get_by_role("heading", level=1)).to_have_text(keyword)
    page.get_by_role("button", name="Delete").click()
    expect(page.get_by_role("heading", level=1)).to_have_text("Categories")
    assert server.core.reranker.store.find(keyword) is None


def test_a_failed_search_tells_why(page, server):
    page.goto(f"{server.http}/#/search/unheard%20of")
    expect(page.get_by_role("alert")).to_contain_text("found nothing")


def test_the_page_asks_for_the_key_once(page, start_server):
    page.goto(f"{start_server(api_key='secret').http}/#/search/cat")
    page.get_by_label("API key").fill("wrong")
    page.keyboard.press("Enter")
    expect(page.get_by_role("alert")).to_contain_text("not this server's key")
    page.get_by_label("API key").fill("secret")
    page.keyboard.press("Enter")
    expect(page.locator(".summary")).to_be_visible()
    page.reload()
    page.wait_for_function("() => document.querySelector('.ours img')?.naturalWidth > 0")


def test_another_site_can_neither_delete_nor_show_an_image(page, server, internet, trained):
    image = f"{server.http}/api/images/{trained.store.bags('cat')[0].ids[0]}"
    page.goto(internet.add("/site.html", answer(body="<p>Another site", Content_Type="text/html")))
    post = "url => fetch(url, {method: 'POST', mode: 'no-cors', body: '{\"keyword\": \"cat\"}'}).catch(() => {})"
    page.evaluate(post, f"{server.http}/api/delete")
    assert trained.store.find("cat")
    show = "src => Object.assign(new Image(), {src}).decode().then(() => true, () => false)"
    assert page.evaluate(show, internet.add("/own.jpg", cat(1)))
    assert not page.evaluate(show, image)


def test_boxes_drawn_on_the_page_train_a_detector_that_every_front_serves(page, server, client):
    page.goto(f"{server.http}/#/parts/cat")
    expect(page.locator(".drawable").first).to_be_visible()
    page.locator(".drawable").first.press("Enter")
    left = page.locator(".box").bounding_box()["x"]
    page.keyboard.press("ArrowRight")
    assert page.locator(".box").bounding_box()["x"] > left
    page.keyboard.press("Delete")
    expect(page.get_by_role("button", name="Train")).to_be_disabled()

    seeds = {content_id(cat(seed)): seed for seed in range(24)}
    for layer in page.locator(".drawable").all()[:5]:
        layer.evaluate("layer => layer.scrollIntoView({block: 'center'})")
        frame = layer.bounding_box()
        scale = frame["width"] / SIDE
        x, y, width, height = nose(seeds[layer.evaluate("layer => layer.previousSibling.src.split('/').pop()")])
        page.mouse.move(frame["x"] + x * scale, frame["y"] + y * scale)
        page.mouse.down()
        page.mouse.move(frame["x"] + (x + width) * scale, frame["y"] + (y + height) * scale)
        page.mouse.up()
    page.get_by_label("The part's name").fill("nose")
    page.get_by_role("button", name="Train on 5 boxes").click()
    eventually(lambda: server.core.jobs.running("detector", "nose"))
    assert fetch(f"{server.http}/api/train-detector", {"name": "Nose", "keyword": "cat", "boxes": {}}).status == 409
    expect(page.locator(".rounds img").first).to_be_visible()
    expect(page.locator(".detections .box").first).to_be_visible(timeout=600_000)  # the kernels may need compiling

    images = [cat(50), b"", other(0)]
    x, y, width, height = nose(50)
    found, unreadable, _ = client.detect("Nose", images)
    best = found.parts[0]
    assert x < best.x + best.width / 2 < x + width
    assert y < best.y + best.height / 2 < y + height
    assert unreadable.error
    assert len(client.detect("nose", images, all=True)[0].parts) > len(found.parts)
    assert client.rerank_with_parts("cat", images, ["nose"])[1] == {0: list(found.parts)}
    documents = [data_uri(image) for image in images]
    detected = fetch(f"{server.http}/v1/detect", {"detector": "nose", "documents": documents}).json["results"]
    ranked = fetch(f"{server.http}/v1/rerank", {"query": "cat", "documents": documents, "detectors": ["nose"]}).json
    assert detected[0]["parts"] == ranked["results"][0]["parts"]
    assert detected[0]["parts"][0]["bbox"] == pytest.approx([best.x, best.y, best.width, best.height])
    assert client.info().detectors == ["nose"]
