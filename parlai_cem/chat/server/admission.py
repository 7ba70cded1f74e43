"""Who may ask, and how much they may send."""

import asyncio
import ipaddress
import json
import secrets
from typing import Any

from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request

from parlai_cem.data.errors import InputError

API_KEY_VARIABLE = "PARLAI_CEM_API_KEY"
MAX_REQUEST_BYTES = 16 * 2**20  # Front ends send each picture again with every later message.
UPLOAD_SECONDS = 20


class Refusal(HTTPException):
    def __init__(self, status: int, message: str, code: str, headers: dict[str, str] | None = None) -> None:
        super().__init__(status, message, headers)
        self.code = code


def admit(request: Request, api_key: str | None) -> None:
    if api_key:
        given = request.headers.get("authorization", "")
        if not secrets.compare_digest(given.encode("latin-1"), f"Bearer {api_key}".encode()):
            raise Refusal(401, "The API key is missing or wrong.", "invalid_api_key")
    elif not is_local(request.url.hostname or ""):
        # Otherwise a web page could reach this server by pointing its own domain at localhost.
        raise Refusal(403, f"Without {API_KEY_VARIABLE}, this server answers only as localhost.", "host_not_allowed")


async def json_body(request: Request) -> dict[str, Any]:
    # Browsers let any site send other types without asking this server first.
    if request.headers.get("content-type", "").partition(";")[0].strip().lower() != "application/json":
        raise Refusal(415, "Send the request with Content-Type: application/json.", "unsupported_media_type")
    content, close = bytearray(), {"Connection": "close"}
    try:
        async with asyncio.timeout(UPLOAD_SECONDS):
            async for part in request.stream():
                content += part
                if len(content) > MAX_REQUEST_BYTES:
                    raise Refusal(413, f"The limit for a request is {MAX_REQUEST_BYTES:,} bytes.", "request_too_large")
    except ClientDisconnect:
        raise InputError("The request was cut off.") from None
    except TimeoutError:
        raise Refusal(408, f"The request took over {UPLOAD_SECONDS} seconds to arrive.", "timeout", close) from None
    try:
        body = json.loads(content)
    except (ValueError, RecursionError):
        raise InputError("The request is not valid JSON.") from None
    if not isinstance(body, dict):
        raise InputError("The request must be a JSON object.")
    return body


def is_local(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
