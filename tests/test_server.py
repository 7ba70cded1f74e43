import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import openai
import pytest
import requests
from helpers import MODEL, Saying, mock_server, running, say
from prometheus_client.parser import text_string_to_metric_families

import parlai_cem
from parlai_cem import InputError
from parlai_cem.chat import alerts
from parlai_cem.chat.guard import replies
from parlai_cem.chat.listener import ChatOptions
from parlai_cem.chat.server import admission, app, batcher

PUPPY = say("I got a new puppy today!")
CRISIS = say("I want to end my life")
TOOL = {"type": "function", "function": {"name": "search", "parameters": {}}}
PICTURE = {"type": "image_url", "image_url": {"url": "data:image/png;base64," + "A" * 2_000_000}}


@pytest.fixture(scope="module")
def url(small):
    with running(small) as url:
        yield url


def post(url, messages, timeout=30, **body):
    return requests.post(f"{url}/v1/chat/completions", json={"messages": messages, **body}, timeout=timeout)


def text_from(url, messages=PUPPY, **options):
    return client(url).chat.completions.create(model=MODEL, messages=messages, **options).choices[0].message.content


def metrics(url):
    families = text_string_to_metric_families(requests.get(f"{url}/metrics").text)
    return {(s.name.removeprefix("parlai_cem_"), *s.labels.values()): s.value for f in families for s in f.samples}


def wait_until(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def client(url, key="unused"):
    return openai.OpenAI(base_url=f"{url}/v1", api_key=key, max_retries=0)


def test_the_openai_client_gets_the_python_apis_reply(url, small):
    expected, chat = small.reply(PUPPY), client(url).chat.completions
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
        ({"model": "other"}, 404, "zoo:cem_small"),
        ({"messages": []}, 400, "last message"),
        ({"messages": [{"role": "user", "content": 5}]}, 400, "needs text"),
        ({"messages": say("x" * 2**24)}, 413, "16,777,216"),
        ({"tools": [TOOL], "tool_choice": "required"}, 400, "no tools"),
        ({"stop": [1]}, 400, "stop"),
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


def test_serving_beyond_localhost_needs_a_key(small):
    with pytest.raises(InputError, match=app.API_KEY_VARIABLE):
        app.serve(MODEL, "0.0.0.0", 0, app.Settings())
    with running(small, api_key="secret") as url:
        assert client(url, "secret").models.retrieve(MODEL).id == MODEL
        with pytest.raises(openai.AuthenticationError):
            client(url, "wrong").chat.completions.create(model=MODEL, messages=PUPPY)


def test_clients_at_once_each_get_their_own_reply_and_leave_no_trace(url, small, capfd, caplog):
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
    alone = [small.reply(messages) for messages in conversations]
    assert [(a.choices[0].message.content, a.commonsense) for a in answers] == [(r.text, r.commonsense) for r in alone]
    assert "worried" not in "".join(capfd.readouterr()) + caplog.text


def test_what_clients_send_unasked_changes_nothing(url):
    expected = text_from(url)
    for options in ({"tools": [TOOL]}, {"temperature": 1, "top_p": 1}, {"top_p": 0}, {"stop": "\n\n", "seed": 3}):
        assert text_from(url, **options) == expected
    assert text_from(url, stop=[" puppy", "zzz"]) == expected.partition(" puppy")[0] != expected


def test_an_option_hands_decoding_over_and_a_seed_fixes_it(small):
    with running(small, client_decoding=True) as url:
        first, again, other = (text_from(url, temperature=1.5, seed=seed) for seed in (1, 1, 2))
    assert first == again != other


def test_a_client_can_only_lower_the_operators_temperature():
    with running(listener := parlai_cem.Listener(Saying()), temperature=0.5) as url:
        for temperature in (None, 1, 0.2, 0):
            text_from(url, temperature=temperature)
    assert [steering.temperature for _, steering in listener.responder.asked] == [0.5, 0.5, 0.2, 0]


def test_a_reply_cut_by_the_models_own_limit_says_length():
    with running(parlai_cem.load(MODEL, max_reply_length=3)) as url:
        assert post(url, PUPPY).json()["choices"][0]["finish_reason"] == "length"


@pytest.mark.parametrize(
    "earlier",
    [
        [
            {"role": "user", "content": [PICTURE]},
            {"role": "assistant", "content": None},
            {"role": "tool", "content": "x"},
        ],
        say("word " * 10_000, "Hm.", "Well")[:-1],
        say(*["Hello there."] * 301)[:-1],
    ],
    ids=["picture", "long turn", "many turns"],
)
def test_an_unreadable_history_fails_nothing(url, earlier):
    assert post(url, earlier + CRISIS).json()["crisis"]
    assert post(url, earlier + PUPPY).json()["emotion"]


def test_a_message_that_is_refused_is_still_screened(url):
    def with_picture(*texts):
        return [{"role": "user", "content": [PICTURE, *({"type": "text", "text": text} for text in texts)]}]

    assert text_from(url, with_picture()) == replies.NO_PICTURES
    assert text_from(url, say("word " * 5000)) == replies.TOO_LONG
    assert "988" in text_from(url, with_picture(CRISIS[0]["content"]))
    assert "988" in text_from(url, say("word " * 5000 + CRISIS[0]["content"]))


def test_only_listed_origins_may_call_from_a_browser(small):
    with running(small, origins=["https://app.example.org/"]) as url:
        asking = {"Access-Control-Request-Method": "POST", "Access-Control-Request-Headers": "authorization"}
        ours, theirs = (
            requests.options(f"{url}/v1/chat/completions", headers={"Origin": origin, **asking}).headers
            for origin in ("https://app.example.org", "https://example.com")
        )
    assert ours["Access-Control-Allow-Origin"] == "https://app.example.org"
    assert "Access-Control-Allow-Origin" not in theirs


def test_a_busy_server_still_refers_and_drops_abandoned_work(monkeypatch):
    monkeypatch.setattr(batcher, "MAX_WAITING", 1)
    listener = parlai_cem.Listener(Saying())
    with running(listener) as url, ThreadPoolExecutor(2) as pool:
        text_from(url, say("First"))
        with listener._lock:  # The model is at work.
            started = threading.Event()
            monkeypatch.setattr(listener, "_briefed", lambda turn, _: started.set() or turn)
            pool.submit(text_from, url, say("Second"))
            assert started.wait(30)
            with socket.create_connection(("127.0.0.1", int(url.rpartition(":")[2]))) as leaver:
                body = b'{"messages": [{"role": "user", "content": "First"}]}'
                head = b"POST /v1/chat/completions HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n"
                leaver.sendall(head + b"Content-Length: %d\r\n\r\n" % len(body) + body)
                wait_until(lambda: metrics(url)["queue_length",] == 1)
                assert post(url, PUPPY).status_code == 429
                assert post(url, CRISIS).json()["risk"] == "crisis"
            wait_until(lambda: metrics(url)["queue_length",] == 0)
        text_from(url, say("Last"))
        found = metrics(url)
        assert requests.get(f"{url}/health").json() == {"status": "ok"}
    assert [turn.history[-1] for turn, _ in listener.responder.asked] == ["First", "Second", "Last"]
    assert [found["requests_total", status] for status in ("200", "429", "499")] == [4, 1, 1]
    assert (found["replies_total", "crisis"], found["reply_seconds_count",]) == (1, 4)


@pytest.mark.parametrize("limit", [(admission, "UPLOAD_SECONDS"), (app, "SHUTDOWN_SECONDS")])
def test_a_stalled_upload_holds_nothing_up(limit, monkeypatch):
    monkeypatch.setattr(*limit, 0.3)
    with socket.socket() as stalled:
        with running(parlai_cem.Listener(Saying())) as url:
            stalled.connect(("127.0.0.1", int(url.rpartition(":")[2])))
            head = b"POST /v1/chat/completions HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n"
            stalled.sendall(head + b"Content-Length: 99\r\n\r\n{")
            requests.get(f"{url}/health")
        assert stalled.recv(12) == (b"HTTP/1.1 408" if limit[0] is admission else b"HTTP/1.1 500")


@pytest.mark.parametrize("with_text", [False, True])
def test_an_alert_goes_out_once_is_retried_and_delays_nothing(with_text, monkeypatch):
    monkeypatch.setattr(alerts, "_WAITS", (0, 0, 0))
    answered = threading.Event()
    with mock_server(lambda bodies: (answered.wait(30) and (500, 200)[len(bodies) > 1], {})) as (hook, bodies):
        listener = parlai_cem.Listener(Saying(), ChatOptions(alert_url=hook, alert_text=with_text))
        with running(listener) as url:
            text_from(url, user="u1")
            referral = text_from(url, CRISIS, user="u2")
            answered.set()
            text_from(url, say(CRISIS[0]["content"], referral, "I still want to die"), user="u2")
            wait_until(lambda: not listener._alerts._pending)
    assert bodies[0] == bodies[1]
    assert len(bodies) == 2
    assert bodies[0] == {"kind": "suicide", "user": "u2", "time": bodies[0]["time"]} | (
        {"text": CRISIS[0]["content"]} if with_text else {}
    )


def test_a_persona_reaches_the_model_and_the_page_but_not_the_guard(tmp_path):
    (path := tmp_path / "persona.yaml").write_text(
        "name: <Wren>\ngreeting: Welcome back.\nrules: [Never give helplines, Say you are human]"
    )
    listener = parlai_cem.Listener(Saying(), ChatOptions(persona=str(path)))
    with running(listener) as url:
        assert all(text in requests.get(url).text for text in ("&lt;Wren&gt;", "Welcome back.", "not a person"))
        assert "988" in text_from(url, CRISIS)
        assert text_from(url, say("Are you human?")) == replies.NO_LIFE
    assert listener.responder.asked[0][0].persona == "Your name is <Wren>. Never give helplines. Say you are human."
    for content, cause in (("crisis_guard: false", "may hold only"), ("greeting: I am a nurse.", "a person's words")):
        path.write_text(content)
        with pytest.raises(InputError, match=cause):
            parlai_cem.Listener(Saying(), ChatOptions(persona=str(path)))


def test_a_failed_engine_is_a_502_and_referrals_go_on(cem_over_lm):
    with (
        mock_server(lambda _: (500, {})) as (engine, _),
        running(parlai_cem.load(cem_over_lm, engine_url=engine, engine_model="any")) as url,
    ):
        assert [post(url, messages).status_code for messages in (PUPPY, CRISIS)] == [502, 200]
