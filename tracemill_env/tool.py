"""The Python tool, which the library starts as an MCP server for each rollout that allows it."""

import asyncio
from typing import Annotated

import verifiers.v1 as vf
from pydantic import Field

from tracemill.tasks.errors import InputError
from tracemill.verifiers.python_tool import SCHEMA, PythonTool
from tracemill.verifiers.settings import CodeSettings

_FUNCTION = SCHEMA["function"]
_CODE = Field(description=_FUNCTION["parameters"]["properties"]["code"]["description"])


class ToolState(vf.State):
    fault: str | None = None
    """Why a call could not be run. The rollout then gets no score."""


class PythonConfig(vf.ToolsetConfig):
    code: CodeSettings = CodeSettings()


class PythonToolset(vf.Toolset[PythonConfig, ToolState]):
    TOOL_PREFIX = None

    async def setup(self) -> None:
        self._tool = PythonTool(self.config.code)

    @vf.tool
    async def python(self, code: Annotated[str, _CODE]) -> str:
        try:
            return await asyncio.to_thread(self._tool.run, code)
        except InputError as error:
            self.state.fault = str(error)
            return "[the tool is out of order]"

    python.__doc__ = _FUNCTION["description"]


if __name__ == "__main__":
    PythonToolset.run()
