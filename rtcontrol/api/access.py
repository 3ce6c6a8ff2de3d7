"""Keep web pages from reaching the laser through the browser of somebody at the microscope."""

import re

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Receive, Scope, Send

LARGEST_BODY_BYTES = 1 << 18
_LOOPBACK = re.compile(r"(localhost|127\.0\.0\.1|\[::1\])(:\d+)?", re.IGNORECASE)


class Guard:
    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        refusal = _refusal(Headers(scope=scope)) if scope["type"] == "http" else None
        if scope["type"] == "http":
            # Every body here is JSON, whatever `curl -d` calls it. The Origin check is what stops web forms.
            MutableHeaders(scope=scope)["content-type"] = "application/json"
        await (JSONResponse({"detail": refusal[1]}, refusal[0]) if refusal else self._app)(scope, receive, send)


def _refusal(headers: Headers) -> tuple[int, str] | None:
    host = headers.get("host", "")
    # A page whose own name has been pointed at this machine still sends that name.
    if not _LOOPBACK.fullmatch(host):
        return 403, "The Host header must be localhost or 127.0.0.1."
    if headers.get("origin", f"http://{host}") != f"http://{host}":
        return 403, "Requests from other web pages are refused."
    if "transfer-encoding" in headers:
        return 411, "A request with a body needs a Content-Length."
    if int(headers.get("content-length", 0)) > LARGEST_BODY_BYTES:
        return 413, f"The body is larger than the limit of {LARGEST_BODY_BYTES} bytes."
    return None
