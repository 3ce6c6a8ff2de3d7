"""Who may use the API: no web page in a browser, and on a rig with a real laser only the holder of the token."""

import re
import secrets

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Receive, Scope, Send

LARGEST_BODY_BYTES = 1 << 18
_WITHOUT_TOKEN = ("/laser/disarm", "/", "/docs", "/openapi.json")
_LOOPBACK = re.compile(r"(localhost|127\.0\.0\.1|\[::1\])(:\d+)?", re.IGNORECASE)


class Guard:
    def __init__(self, app: ASGIApp, token: str | None) -> None:
        self._app, self._token = app, token

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        refusal = None
        if scope["type"] == "http":
            refusal = _refusal(Headers(scope=scope), None if scope["path"] in _WITHOUT_TOKEN else self._token)
            # Every body here is JSON, whatever `curl -d` calls it. The Origin check is what stops web forms.
            MutableHeaders(scope=scope)["content-type"] = "application/json"
        await (JSONResponse({"detail": refusal[1]}, refusal[0]) if refusal else self._app)(scope, receive, send)


def _refusal(headers: Headers, token: str | None) -> tuple[int, str] | None:
    host = headers.get("host", "")
    # A page whose own name has been pointed at this machine still sends that name.
    if not _LOOPBACK.fullmatch(host):
        return 403, "The Host header must be localhost or 127.0.0.1."
    if headers.get("origin", f"http://{host}") != f"http://{host}":
        return 403, "Requests from other web pages are refused."
    if token and not secrets.compare_digest(headers.get("authorization", "").encode(), f"Bearer {token}".encode()):
        return 401, "This rig has a real deflector, so send `Authorization: Bearer` and the token from its token file."
    if "transfer-encoding" in headers:
        return 411, "A request with a body needs a Content-Length."
    if int(headers.get("content-length", 0)) > LARGEST_BODY_BYTES:
        return 413, f"The body is larger than the limit of {LARGEST_BODY_BYTES} bytes."
    return None
