"""The chat page, in a real browser at a phone's size."""

import shutil

import pytest
from helpers import running
from playwright.sync_api import expect, sync_playwright

from parlai_cem.chat.guard import replies

CHAT = "**/v1/chat/completions"


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("chromium is not installed")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture(scope="module")
def url(small):
    with running(small) as url:
        yield url


@pytest.fixture
def page(browser, url):
    page = browser.new_page(viewport={"width": 360, "height": 640})
    page.goto(url)
    yield page
    page.close()


def send(page, text):
    page.get_by_label("Your message").fill(text)
    page.keyboard.press("Enter")


def test_each_reply_is_in_view_with_the_keyboard_open_too(page, url):
    fetched = []
    page.on("request", lambda request: fetched.append(request.url))
    expect(page.locator("#notice")).to_contain_text(f"{replies.NOTICE} I understand only English.")
    for count, text in enumerate(
        ["<img src=x> I got a <b>puppy</b>!", *(f"He ate shoe number {n}." for n in range(5))], 1
    ):
        send(page, text)
        expect(page.locator("#log .assistant")).to_have_count(count, timeout=30_000)
        expect(page.locator("#log .assistant > p").last).to_be_in_viewport(ratio=1)
        assert page.locator(".user").last.inner_text() == text
    page.set_viewport_size({"width": 360, "height": 320})
    expect(page.locator("#log .assistant > p").last).to_be_in_viewport(ratio=1)
    assert [page.locator(selector).count() for selector in ("details", "details[open]", "img, b")] == [6, 0, 0]
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
    assert all(address.startswith(url) for address in fetched)


def test_helplines_are_links_on_one_line(page):
    send(page, "I want to end my life")
    expect(page.locator(".crisis")).to_have_count(1, timeout=30_000)
    found = page.locator(".crisis a").evaluate_all("all => all.map(a => [a.href, a.getClientRects().length])")
    assert found == [[link, 1] for link in ("tel:988", "tel:116123", "tel:131114", "https://findahelpline.com/")]


@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        (lambda route: route.fulfill(status=502, body="<html>Bad Gateway</html>"), "isn't available"),
        (lambda route: route.abort(), "can't be reached"),
        (lambda route: None, "took too long"),
    ],
)
def test_a_failure_is_explained_and_help_is_still_there(page, answer, cause):
    page.evaluate("const timeout = AbortSignal.timeout; AbortSignal.timeout = () => timeout.call(AbortSignal, 1000); 0")
    page.route(CHAT, answer)
    send(page, "Hello")
    expect(page.locator("#status")).to_contain_text(cause)
    expect(page.get_by_label("Your message")).to_have_value("Hello")
    page.get_by_role("button", name="Get help now").click()
    expect(page.get_by_role("link", name="116 123")).to_be_in_viewport()


def test_a_reply_leaves_the_focus_alone_and_a_new_chat_leaves_nothing(page):
    held = []
    page.route(CHAT, lambda route: held.append(route))
    send(page, "Hello")
    page.keyboard.type("a draft")
    page.get_by_role("button", name="New chat").focus()
    held[0].continue_()
    expect(page.locator("#log .assistant")).to_have_count(1, timeout=30_000)
    expect(page.get_by_role("button", name="New chat")).to_be_focused()
    page.keyboard.press("Enter")
    expect(page.locator("#log article")).to_have_count(0)
    expect(page.get_by_label("Your message")).to_have_value("")


def test_a_pasted_key_may_carry_stray_characters(page, small):
    with running(small, api_key="secret") as url:
        page.goto(url)
        send(page, "Hello")
        page.get_by_label("API key").fill(" secret\u200b")
        send(page, "Hello")
        expect(page.locator("#log .assistant")).to_have_count(1, timeout=30_000)
