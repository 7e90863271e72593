"""The HTTP routes. They check a request's form, and pass it to the coordinator."""

from collections.abc import Awaitable, Callable
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp

from tracemill.pipeline.config.gateway import GatewaySettings
from tracemill.pipeline.contributors import protocol as messages
from tracemill.pipeline.contributors.gateway.auth import Caller, Guard, problem
from tracemill.pipeline.contributors.protocol import VERSION, Problem, Refused
from tracemill.pipeline.contributors.signing import SCHEME

Ask = Callable[[Caller, messages.Request], Awaitable[messages.Answer | Refused]]

_REFUSALS = {
    400: "The body is not JSON.",
    401: "The signature is missing, wrong or stale.",
    403: "The key is banned, or has no valid invitation.",
    408: "The body came too slowly.",
    409: "The model, the precision or the weights are not on offer.",
    413: "The body is too large.",
    422: "The body has the wrong form.",
    428: "The key has not joined.",
    429: "Too many requests, or too many new keys.",
}


def gateway_app(ask: Ask, settings: GatewaySettings, most_bytes: int, keys: list[str]) -> ASGIApp:
    app = FastAPI(
        title="tracemill gateway",
        version=VERSION.removeprefix("/v"),
        docs_url=None,
        redoc_url=None,
        redirect_slashes=False,
        responses={code: {"model": Problem, "description": why} for code, why in _REFUSALS.items()},
        exception_handlers={RequestValidationError: _misformed, HTTPException: _unroutable},
    )
    admitted = dict.fromkeys(keys, -1)

    async def answer(request: Request, body: messages.Request) -> Response:
        found = await ask(request.user, body)
        if isinstance(found, Refused):
            return problem(found.status, found.reason)
        admitted.setdefault(request.user.key, -1)
        return Response(found.model_dump_json(), media_type="application/json")

    @app.post(f"{VERSION}/join", response_model=messages.Offer)
    async def join(request: Request, body: messages.Joining) -> Response:
        """Admits a key, and says which models are on offer. It may be sent again."""
        return await answer(request, body)

    @app.post(f"{VERSION}/leases", response_model=messages.Granted)
    async def leases(request: Request, body: messages.Asking) -> Response:
        """Asks for work, and is the heartbeat."""
        return await answer(request, body)

    @app.post(f"{VERSION}/groups", response_model=messages.Seating)
    async def groups(request: Request, body: messages.Volunteering) -> Response:
        """Asks for a seat in a group, and is the heartbeat of a stage that does not lead."""
        return await answer(request, body)

    @app.post(f"{VERSION}/traces", response_model=messages.Receipt)
    async def traces(request: Request, body: messages.Submitting) -> Response:
        """Hands in traces. A stored one is durable, and waits for its audit."""
        return await answer(request, body)

    @app.post(f"{VERSION}/weights", response_model=messages.Fetched)
    async def weights(request: Request, body: messages.Fetching) -> Response:
        """Gives a piece of a trainer's weights, if the run's owner shares them."""
        return await answer(request, body)

    @app.post(f"{VERSION}/leave", response_model=messages.Account)
    async def leave(request: Request, body: messages.Leaving) -> Response:
        """Hands back every lease."""
        return await answer(request, body)

    scheme = {"type": "apiKey", "in": "header", "name": "Authorization", "description": SCHEME}
    app.openapi()["components"]["securitySchemes"] = {"signature": scheme}
    app.openapi()["security"] = [{"signature": []}]
    return Guard(app, settings, most_bytes, admitted)


async def _misformed(request: Request, error: Any) -> Response:
    first = error.errors()[0]
    return problem(422, f"{'.'.join(map(str, first['loc']))[:100]}: {first['msg'][:200]}.")


async def _unroutable(request: Request, error: Any) -> Response:
    return problem(error.status_code, f"{error.detail}. See /openapi.json.", **error.headers or {})
