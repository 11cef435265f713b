"""The tools of a Model Context Protocol server, for `react`."""

import asyncio
import json
from typing import Any

from promptflow_icl.core.scope import current
from promptflow_icl.errors import DataError, DefinitionError, needs_extra
from promptflow_icl.template.schemas import untitled
from promptflow_icl.tools.functions import Function
from promptflow_icl.types import Tool

MAX_TOOLS = 512


class ToolError(Exception):
    """The server says that a call failed. The model is told, as of any tool's error."""


async def mcp_tools(session: Any, *, timeout: float = 60.0) -> list[Function]:
    """The tools of an open `mcp.Client` or `mcp.ClientSession`. Keep it open while they are used.

    `timeout` is the seconds that one call may take.
    """
    with needs_extra("mcp_tools", "mcp"):
        import mcp

    listed, cursor = [], None
    for _ in range(MAX_TOOLS):
        if isinstance(session, mcp.ClientSession):
            page = await session.list_tools(params=mcp.types.PaginatedRequestParams(cursor=cursor))
        else:
            page = await session.list_tools(cursor=cursor)
        listed += page.tools
        if not (cursor := page.next_cursor):
            break
    if cursor or len(listed) > MAX_TOOLS:
        raise DataError(f"The MCP server lists more than {MAX_TOOLS} tools, which is the limit.")
    return [_function(session, tool, asyncio.get_running_loop(), timeout) for tool in listed]


def _function(session: Any, tool: Any, loop: asyncio.AbstractEventLoop, timeout: float) -> Function:
    import jsonschema
    import referencing

    # With an empty registry, a schema cannot make this process fetch a URL.
    kind = jsonschema.validators.validator_for(tool.input_schema)
    validator = kind(tool.input_schema, registry=referencing.Registry())

    def parse(text: str) -> dict[str, Any]:
        arguments = json.loads(text)
        if error := jsonschema.exceptions.best_match(validator.iter_errors(arguments)):
            raise ValueError(f"{error.json_path}: {error.message}")
        return dict(arguments)

    def run(**arguments: Any) -> str:
        if loop in current().blocked_loops or not loop.is_running():
            raise DefinitionError(
                f"The MCP tool '{tool.name}' needs its session's event loop. While the session "
                "is open, call the step with `await step.acall(...)`."
            )
        calling = session.call_tool(tool.name, arguments, read_timeout_seconds=timeout)
        result = current().canceller.wait(asyncio.run_coroutine_threadsafe(calling, loop))
        text = "\n".join(map(_text, result.content)) or json.dumps(result.structured_content)
        if result.is_error:
            raise ToolError(text)
        return text

    described = Tool(tool.name, tool.description or "", untitled(tool.input_schema))
    return Function(described, parse, run)


def _text(block: Any) -> str:
    text = getattr(getattr(block, "resource", block), "text", None)
    return f"[{block.type}, not shown]" if text is None else str(text)
