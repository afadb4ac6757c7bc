"""The server of `tacho ui`."""

from __future__ import annotations

import resource
import socket
from contextlib import suppress

import uvicorn
from fastapi import Depends, FastAPI, Request, Response
from fastapi.middleware.gzip import GZipMiddleware
from fastapi.responses import HTMLResponse
from fastapi.security import HTTPBearer

from tachograph import __version__
from tachograph.common.errors import TachoError
from tachograph.common.units import DAY
from tachograph.dashboard import api
from tachograph.dashboard.access import AccessControl
from tachograph.dashboard.document import document
from tachograph.dashboard.plotly_script import plotly_script
from tachograph.dashboard.runs import Runs, UnknownRun
from tachograph.export import prometheus

_PLOTLY_HEADERS = {"cache-control": f"private, max-age={DAY}"}  # it is megabytes, and rarely changes


def serve(listener: socket.socket, runs: Runs, token: str) -> None:
    """Serves the dashboard on `listener` until it is interrupted."""
    # Each recorder of an open run holds a descriptor or two, and a run may have a thousand.
    _, hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError):  # macOS refuses "unlimited"
        resource.setrlimit(resource.RLIMIT_NOFILE, (hard_limit, hard_limit))
    # No access log, since addresses hold the token.
    config = uvicorn.Config(
        AccessControl(_application(runs), token),
        log_level="warning",
        access_log=False,
        lifespan="off",
        ws="none",
    )
    uvicorn.Server(config).run([listener])


def _application(runs: Runs) -> FastAPI:
    # FastAPI's own pages for the schema would load their scripts from the network.
    app = FastAPI(
        title="Tachograph",
        version=__version__,
        docs_url=None,
        redoc_url=None,
        dependencies=[Depends(HTTPBearer(auto_error=False))],  # for the schema; `AccessControl` checks it
    )
    app.state.runs = runs
    app.include_router(api.stable)
    app.include_router(api.page)
    app.add_middleware(GZipMiddleware, compresslevel=1)  # it is often reached through a tunnel

    @app.get("/", include_in_schema=False)
    def page() -> HTMLResponse:
        return HTMLResponse(document("Tachograph"))

    @app.get("/plotly.js", include_in_schema=False)
    def plotly() -> Response:
        return Response(plotly_script(), 200, _PLOTLY_HEADERS, "text/javascript")

    @app.get("/metrics", response_class=Response, tags=api.stable.tags)
    def metrics() -> Response:
        return Response(prometheus.exposition(runs.all()), media_type=prometheus.CONTENT_TYPE)

    @app.exception_handler(OSError)
    @app.exception_handler(TachoError)
    def error_response(request: Request, error: Exception) -> Response:
        if isinstance(error, UnknownRun):
            status = 404
        elif isinstance(error, TachoError):
            status = 400
        else:
            status = 500
        return api.JsonResponse({"detail": str(error)}, status)

    return app
