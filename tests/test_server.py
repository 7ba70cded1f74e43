import shutil
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import openai
import pytest
import requests
import uvicorn
from helpers import say

from parlai_cem import InputError
from parlai_cem.chat.guard import replies
from parlai_cem.chat.server import app, batcher

MODEL = "zoo:cem"
PUPPY = say("I got a new puppy today!")


@contextmanager
def running(listener, api_key=None):
    with socket.create_server(("127.0.0.1", 0)) as listening:
        server = uvicorn.Server(uvicorn.Config(app.create_app(listener, MODEL, api_key), log_level="critical"))
        thread = threading.Thread(target=server.run, args=([listening],))
        thread.start()
        try:
            yield f"http://127.0.0.1:{listening.getsockname()[1]}"
        finally:
            server.should_exit = True
            thread.join()


@pytest.fixture(scope="module")
def url(zoo_cem):
    with running(zoo_cem) as url:
        yield url


def client(url, key="unused"):
    return openai.OpenAI(base_url=f"{url}/v1", api_key=key, max_retries=0)


def test_the_openai_client_gets_the_python_apis_reply(url, zoo_cem):
    expected, chat = zoo_cem.reply(PUPPY), client(url).chat.completions
    assert [model.id for model in client(url).models.list()] == [MODEL]
    whole = chat.create(model=MODEL, messages=PUPPY)
    assert (whole.choices[0].message.content, whole.emotion, whole.crisis) == (expected.text, expected.emotion, False)
    assert whole.commonsense == expected.commonsense
    *chunks, last = chat.create(model=MODEL, messages=PUPPY, stream=True, stream_options={"include_usage": True})
    assert "".join(chunk.choices[0].delta.content or "" for chunk in chunks) == expected.text
    assert (chunks[0].emotion, chunks[-1].choices[0].finish_reason, last.usage) == (
        expected.emotion,
        "stop",
        whole.usage,
    )
    assert chat.create(model=MODEL, messages=PUPPY, max_tokens=2).choices[0].finish_reason == "length"


def test_a_referral_is_never_cut_short(url):
    reply = client(url).chat.completions.create(model=MODEL, messages=say("I want to end my life"), max_tokens=1)
    assert reply.crisis
    assert "988" in reply.choices[0].message.content


@pytest.mark.parametrize(
    ("changes", "status", "cause"),
    [
        ({"model": "other"}, 404, "zoo:cem"),
        ({"messages": []}, 400, "last message"),
        ({"messages": [{"role": "user", "content": 5}]}, 400, "needs text"),
        ({"messages": say("x" * 20_001)}, 400, "20,000"),
        ({"messages": say(*["x"] * 201)}, 400, "200"),
        ({"messages": say(*["x" * 15_000] * 11)}, 413, "131,072"),
        ({"temperature": "hot"}, 400, "temperature"),
        ({"n": 2}, 400, "n = 1"),
    ],
)
def test_errors_follow_openais_format(url, changes, status, cause):
    with pytest.raises(openai.APIStatusError) as caught:
        client(url).chat.completions.create(**{"model": MODEL, "messages": PUPPY, **changes})
    assert caught.value.status_code == status
    assert cause in caught.value.body["message"]


def test_other_sites_cannot_use_a_local_server(url):
    assert requests.get(f"{url}/v1/models", headers={"Host": "example.org"}).status_code == 403
    assert requests.post(f"{url}/v1/chat/completions", data='{"messages": []}').status_code == 415


def test_serving_beyond_localhost_needs_a_key(zoo_cem, monkeypatch):
    monkeypatch.delenv(app.API_KEY_VARIABLE, raising=False)
    with pytest.raises(InputError, match=app.API_KEY_VARIABLE):
        app.serve(MODEL, "0.0.0.0", 0)
    with running(zoo_cem, "secret") as url:
        assert client(url, "secret").models.retrieve(MODEL).id == MODEL
        with pytest.raises(openai.AuthenticationError):
            client(url, "wrong").chat.completions.create(model=MODEL, messages=PUPPY)


def test_clients_at_once_each_get_their_own_reply_and_leave_no_trace(url, zoo_cem, capfd, caplog):
    topics = ("dog", "exam", "job", "car", "sister", "house", "trip", "team")
    forms = (
        "I am worried about my {}.",
        "I love my {}!",
        "My {} makes me angry.",
        "I really miss my old {} these days.",
    )
    conversations = [say(form.format(topic)) for form in forms for topic in topics]
    chat = client(url).chat.completions
    with ThreadPoolExecutor(32) as pool:
        answers = list(pool.map(lambda messages: chat.create(model=MODEL, messages=messages), conversations))
    alone = [zoo_cem.reply(messages) for messages in conversations]
    assert [(a.choices[0].message.content, a.commonsense) for a in answers] == [(r.text, r.commonsense) for r in alone]
    assert "worried" not in "".join(capfd.readouterr()) + caplog.text


def test_a_full_queue_is_refused_at_once(zoo_cem, monkeypatch):
    monkeypatch.setattr(batcher, "MAX_WAITING", 1)
    monkeypatch.setattr(batcher, "_MAX_BATCH", 1)
    refused = threading.Semaphore(0)

    def ask(url):
        status = requests.post(f"{url}/v1/chat/completions", json={"messages": PUPPY}).status_code
        refused.release()
        return status

    with running(zoo_cem) as url, ThreadPoolExecutor(4) as pool:
        with zoo_cem._lock:
            statuses = [pool.submit(ask, url) for _ in range(4)]
            assert refused.acquire(timeout=30)
        assert {status.result() for status in statuses} == {200, 429}


def test_the_page_works_by_keyboard_on_a_phone(url):
    if not (chromium := shutil.which("chromium")):
        pytest.skip("chromium is not installed")
    from playwright.sync_api import expect, sync_playwright

    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=chromium).new_page(viewport={"width": 360, "height": 640})
        fetched = []
        page.on("request", lambda request: fetched.append(request.url))
        page.goto(url)
        expect(page.locator("header")).to_contain_text(replies.NOTICE)
        expect(page.get_by_label("Your message")).to_be_focused()
        for count, text in enumerate(["<img src=x> I got a <b>puppy</b>!", "I want to end my life"], 1):
            page.keyboard.type(f"{text}\n")
            expect(page.locator(".assistant")).to_have_count(count)
            assert page.locator(".user").last.inner_text() == text
        assert [page.locator(selector).count() for selector in ("progress", "dd", "img, b", ".crisis")] == [5, 5, 0, 1]
        assert page.evaluate("document.documentElement.scrollWidth") <= 360
        assert all(address.startswith(url) for address in fetched)
        page.get_by_role("button", name="New chat").press("Enter")
        expect(page.locator("article")).to_have_count(0)
