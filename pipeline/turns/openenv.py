"""Plays an episode on an OpenEnv server, through that library's client.

The server's action becomes one tool, `step`. A server of MCP tools offers those instead.
"""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from tracemill.pipeline.turns.environment import Environment, Replies, ToolCall, Turn
from tracemill.pipeline.turns.functions import no_such_tool
from tracemill.tasks.errors import InputError, first_line
from tracemill.tasks.fields import mapping
from tracemill.tasks.task import Task
from tracemill.verifiers.settings import OpenEnvSettings
from tracemill.verifiers.verdict import Verdict

try:
    import httpx
    from openenv.core.generic_client import GenericEnvClient
    from websockets.exceptions import ConnectionClosed
    from websockets.protocol import State
except ImportError as error:
    raise InputError(
        f"OpenEnv's client does not load: {first_line(error)}. Install tracemill's `openenv` "
        "extra. Beside vLLM it needs a virtual environment of its own, named in tools.interpreter."
    ) from None

_STEP = "step"
_DEEPEST = 8


class _Client(GenericEnvClient):  # type: ignore[misc]
    async def _ensure_connected(self) -> None:
        """The library would connect again unasked, and go on in a new episode."""
        if self._ws is None or self._ws.state is State.CLOSED:
            raise ConnectionError("the server has closed the episode")


def action_schema(settings: OpenEnvSettings) -> dict[str, Any]:
    """Fetches the JSON schema of the server's action. Raises InputError."""
    try:
        response = httpx.get(f"{settings.url}/schema", timeout=30).raise_for_status()
        action = response.json()["action"]
        action.get("properties", {}).pop("metadata", None)
        return _for_templates(action)
    except (httpx.HTTPError, ValueError, LookupError, TypeError, AttributeError) as error:
        raise InputError(
            f"No OpenEnv server answers at {settings.url}: {first_line(error)}. "
            "Start it, or correct verify.environments."
        ) from None


def _for_templates(schema: dict[str, Any]) -> dict[str, Any]:
    """Chat templates do not follow references, and titles only cost tokens."""
    return dict(_inlined(schema, schema.get("$defs", {}), _DEEPEST))


def _inlined(schema: Any, definitions: Mapping[str, Any], depth: int) -> Any:
    if isinstance(schema, list):
        return [_inlined(each, definitions, depth) for each in schema]
    if not isinstance(schema, dict):
        return schema
    named = definitions.get(str(schema.get("$ref")).rpartition("/")[2]) if depth else None
    own = {
        key: _inlined(value, definitions, depth)
        for key, value in schema.items()
        if key not in ("$ref", "$defs") and not (key == "title" and isinstance(value, str))
    }
    return _inlined(named, definitions, depth - 1) | own if named else own


class OpenEnvEpisode(Environment):
    def __init__(self, settings: OpenEnvSettings, action: dict[str, Any], seconds: float) -> None:
        self._settings = settings
        self._action = action
        self._has_mcp = "tool_name" in action.get("properties", {})
        self._client = _Client(settings.url, message_timeout_s=seconds).sync()
        self._tools: list[dict[str, Any]] = []
        self._rewards: list[float] = []
        self._steps = 0
        self._done = False

    def start(self, task: Task, seed: int) -> str | None:
        self._client.connect()
        given = mapping(task.extra.get("reset"), "reset")
        observation = self._ask("reset", **{"seed": seed, **given}).observation
        self._tools = self._mcp_tools() if self._has_mcp else [self._step_tool()]
        return _shown(observation) if _visible(observation) else None

    def tools(self) -> Sequence[Mapping[str, Any]]:
        return self._tools

    def step(self, turn: Turn) -> Replies:
        results = []
        for call in turn.calls:
            results.append(self._result(call))
            if self._done:
                return None
        return results or None

    def score(self) -> float | Verdict:
        best = self._settings.best_reward
        if not self._done and (self._settings.must_end or not self._steps):
            return Verdict(0.0, "no_answer", "the model stopped before the episode had ended")
        if not self._rewards:
            return Verdict(None, "unverified", "its environment gave no reward")
        reward = sum(self._rewards) if self._settings.reward == "total" else self._rewards[-1]
        if not round(reward, 9) <= best:
            hint = "Raise best_reward in verify.environments"
            return Verdict(None, "error", f"its reward of {reward:g} is above {best:g}. {hint}")
        return min(1, max(0, round(reward / best, 9)))

    def close(self) -> None:
        self._client.close()

    def _result(self, call: ToolCall) -> object:
        if call.name not in (names := [each["name"] for each in self._tools]):
            return no_such_tool(call.name, names)
        mcp = {"type": "call_tool", "tool_name": call.name, "arguments": call.arguments}
        try:
            stepped = self._ask("step", mcp if self._has_mcp else call.arguments)
        except RuntimeError as error:
            if "VALIDATION_ERROR" not in str(error):
                raise
            return f"Error: bad arguments for {call.name}. They do not match its schema."
        self._steps += 1
        self._done = bool(stepped.done)
        self._rewards += [] if stepped.reward is None else [float(stepped.reward)]
        return _mcp_result(stepped.observation) if self._has_mcp else _shown(stepped.observation)

    def _ask(self, request: str, *arguments: object, **named: object) -> Any:
        try:
            return getattr(self._client, request)(*arguments, **named)
        except ConnectionClosed as error:
            raise ConnectionError(f"the connection was lost ({error})") from None
        except RuntimeError as error:
            if "CAPACITY_REACHED" in str(error):
                raise ConnectionError("the server has no room for another episode") from None
            raise

    def _step_tool(self) -> dict[str, Any]:
        parameters = {key: value for key, value in self._action.items() if key != "description"}
        description = self._action.get("description", "Takes one step in the environment.")
        return {"name": _STEP, "description": description, "parameters": parameters}

    def _mcp_tools(self) -> list[dict[str, Any]]:
        listed = self._ask("step", {"type": "list_tools"}).observation["tools"]
        return [
            {
                "name": each["name"],
                "description": each["description"],
                "parameters": _for_templates(each["input_schema"]),
            }
            for each in listed
        ]


def _visible(observation: Mapping[str, Any]) -> dict[str, Any]:
    """Metadata is for the trainer, and may hold the answer."""
    return {name: value for name, value in observation.items() if name != "metadata"}


def _shown(observation: Mapping[str, Any]) -> str:
    return json.dumps(_visible(observation), ensure_ascii=False)


def _mcp_result(observation: Mapping[str, Any]) -> object:
    match observation:
        case {"error": {"error_type": "transport_error", "message": message}}:
            raise RuntimeError(message)
        case {"error": {"message": message}}:
            return f"Error: {message}"
        case {"result": {"content": [*parts]}}:
            return "\n".join(str(part.get("text", "")) for part in parts)
    return observation.get("result")
