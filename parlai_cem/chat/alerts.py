"""`--alert-url`: tells the operator when a conversation first reaches a crisis."""

import atexit
import sys
import threading
import time
from datetime import UTC, datetime
from typing import Any
from urllib.parse import urlsplit

from parlai_cem.data.errors import InputError

_WAITS = (0, 1, 4, 15, 60, 240)  # seconds before each try
_TIMEOUT_SECONDS = 5
_MAX_PENDING = 256


class Alerts:
    def __init__(self, url: str, with_text: bool) -> None:
        if urlsplit(url).scheme not in ("http", "https") or not urlsplit(url).hostname:
            raise InputError("--alert-url takes an address that starts with https:// or http://.")
        self._url, self._with_text = url, with_text
        self._pending: set[threading.Thread] = set()
        atexit.register(self._finish)

    def send(self, kind: str, user: str | None, text: str) -> None:
        """Returns at once."""
        alert = {"kind": kind, "time": datetime.now(UTC).isoformat(timespec="seconds"), "user": user}
        if len(self._pending) >= _MAX_PENDING:
            return _report_loss(alert)
        thread = threading.Thread(target=self._post, args=(alert | {"text": text} if self._with_text else alert,))
        thread.daemon = True
        self._pending.add(thread)
        return thread.start()

    def _post(self, alert: dict[str, Any]) -> None:
        import requests

        for seconds in _WAITS:
            time.sleep(seconds)
            try:
                answer = requests.post(self._url, json=alert, timeout=_TIMEOUT_SECONDS, allow_redirects=False)
            except requests.RequestException:
                continue
            if 200 <= answer.status_code < 300:
                break
        else:
            _report_loss(alert)
        self._pending.discard(threading.current_thread())

    def _finish(self) -> None:
        deadline = time.monotonic() + _TIMEOUT_SECONDS
        for thread in list(self._pending):
            thread.join(max(0, deadline - time.monotonic()))
        if self._pending:
            print(f"{len(self._pending)} crisis alert(s) had not been delivered at exit.", file=sys.stderr)


def _report_loss(alert: dict[str, Any]) -> None:
    print(f"A crisis alert from {alert['time']} ({alert['kind']}) could not be delivered.", file=sys.stderr)
