"""The server's access control. The machine has other users, and the user's browser has other sites open.

No cookie is set: a browser would send it to every port of this host, other users' servers included.
"""

from __future__ import annotations

import re
import secrets

from starlette.requests import HTTPConnection
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

# On any port, since a tunnel may change it.
_LOOPBACK = re.compile(r"(localhost|127\.0\.0\.1|\[::1\])(:\d+)?", re.IGNORECASE)
_HEADERS = {
    b"x-content-type-options": b"nosniff",
    b"referrer-policy": b"no-referrer",
    b"cross-origin-resource-policy": b"same-origin",
    b"content-security-policy": b"frame-ancestors 'none'",
    b"cache-control": b"no-store",
}


class AccessControl:
    """ASGI middleware that checks each request's host, origin and token, and adds security headers."""

    def __init__(self, app: ASGIApp, token: str) -> None:
        self._app = app
        self._token = token.encode()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                message["headers"] = list((_HEADERS | dict(message["headers"])).items())
            await send(message)

        await (self._rejection(HTTPConnection(scope)) or self._app)(scope, receive, send_with_headers)

    def _rejection(self, request: HTTPConnection) -> PlainTextResponse | None:
        """The response that rejects this request, or None if it is allowed."""
        host = request.headers.get("host", "")
        if not _LOOPBACK.fullmatch(host):
            return PlainTextResponse("This server answers only to localhost: reach it with `ssh -L`.", 403)
        if request.headers.get("origin", f"http://{host}") != f"http://{host}":
            return PlainTextResponse("This server does not answer other sites' pages.", 403)
        scheme, _, bearer = request.headers.get("authorization", "").partition(" ")
        token = bearer if scheme.lower() == "bearer" else request.query_params.get("token", "")
        if not secrets.compare_digest(token.encode(), self._token):
            advice = "The token is missing or wrong: open the whole address that `tacho ui` printed."
            return PlainTextResponse(advice, 401, {"www-authenticate": "Bearer"})
        return None
