"""Access control: refuse cross-origin requests, and check the token if one is needed."""

import re
import secrets
import socket
from collections.abc import Sequence
from ipaddress import ip_address

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Receive, Scope, Send

MAX_BODY_BYTES = 1 << 18
_PUBLIC_PATHS = re.compile(r"/|/docs|/openapi\.json|/dashboard/[\w/-]+\.\w+")  # public: the same on every rig
_HOST = re.compile(r"\[([\da-f:.]+)\](?::\d+)?|([\w.-]+)(?::\d+)?")
_LOOPBACK = ("localhost", "127.0.0.1", "::1")
_POLICY_VIOLATION = 1008


class AccessControl:
    """`names` are extra host names of this machine. If `exposed`, any IP address is accepted as the host too."""

    def __init__(self, app: ASGIApp, token: str | None, exposed: bool = False, names: Sequence[str] = ()) -> None:
        self._app, self._token, self._exposed = app, token, exposed
        own = [socket.gethostname(), f"{socket.gethostname()}.local"] if exposed else []
        self._names = [name.lower() for name in (*_LOOPBACK, *names, *own)]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        refusal = self._refusal(scope, Headers(scope=scope))
        if refusal is None:
            # Treat every body as JSON, whatever type `curl -d` sends. The Origin check stops web forms.
            MutableHeaders(scope=scope)["content-type"] = "application/json"
            await self._app(scope, receive, send)
        elif scope["type"] == "websocket":
            await send({"type": "websocket.close", "code": _POLICY_VIOLATION})
        else:
            await JSONResponse({"detail": refusal[1]}, refusal[0])(scope, receive, send)

    def _refusal(self, scope: Scope, headers: Headers) -> tuple[int, str] | None:
        host = headers.get("host", "").lower()
        # This stops DNS rebinding: such a page still sends its own host name.
        if not self._is_known_host(host):
            return 403, "The Host header must be localhost, 127.0.0.1, or one of the rig file's api.names."
        if headers.get("origin", f"http://{host}").lower() not in (f"http://{host}", f"https://{host}"):
            return 403, "Requests from other web pages are refused."
        if not self._is_allowed(scope, headers):
            return (401, "This rig needs `Authorization: Bearer` and its token, from the file named at start-up.")
        if "transfer-encoding" in headers:
            return 411, "A request with a body needs a Content-Length."
        if int(headers.get("content-length", 0)) > MAX_BODY_BYTES:
            return 413, f"The body is larger than the limit of {MAX_BODY_BYTES} bytes."
        return None

    def _is_known_host(self, host: str) -> bool:
        name = (found[1] or found[2]) if (found := _HOST.fullmatch(host)) else ""
        try:
            return name in self._names or ip_address(name).is_loopback or self._exposed
        except ValueError:
            return False

    def _is_allowed(self, scope: Scope, headers: Headers) -> bool:
        if self._token is None or _PUBLIC_PATHS.fullmatch(scope["path"]):
            return True
        if scope["path"] == "/laser/disarm" and scope["client"] and ip_address(scope["client"][0]).is_loopback:
            return True
        # A browser cannot set a WebSocket's headers, so it offers the token as a subprotocol.
        offered = [headers.get("authorization", ""), *(f"Bearer {each}" for each in scope.get("subprotocols", ()))]
        return any(secrets.compare_digest(each.encode(), f"Bearer {self._token}".encode()) for each in offered)
