"""Against a real MCP server, in a process of its own on loopback."""

import asyncio
import socket
import subprocess
import sys

import mcp
import pytest

import promptflow_icl as icl
from promptflow_icl.testing import FakeLM
from tests.helpers import ask, returning
from tests.tools.test_react import calling, results

SERVER = """
import socket, sys, uvicorn
from mcp.server.mcpserver import MCPServer

server = MCPServer("stock")

@server.tool()
def in_stock(item: str) -> int:
    "How many of an item are in stock."
    return {"bolt": 17}[item]

listener = socket.socket(fileno=int(sys.argv[1]))
uvicorn.Server(uvicorn.Config(server.streamable_http_app())).run([listener])
"""


@pytest.fixture(scope="module")
def url():
    """The server inherits a socket that already listens, so no client can come too early."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port, descriptor = listener.getsockname()[1], listener.fileno()
        command = [sys.executable, "-c", SERVER, str(descriptor)]
        server = subprocess.Popen(command, pass_fds=[descriptor])
    with server:
        yield f"http://127.0.0.1:{port}/mcp"
        server.kill()


@pytest.mark.parametrize("low_level", [False, True])
def test_an_agent_uses_a_servers_tools_and_hears_of_their_errors(url, low_level):
    asked = [calling("in_stock", item=item) for item in (3, "nut", "bolt")]

    async def main():
        async with mcp.Client(url) as client:
            tools = await icl.mcp_tools(client.session if low_level else client)
            return await icl.react(tools)(ask).acall("How many bolts?")

    with icl.using(lm := FakeLM([*asked, "17 bolts"])):
        assert asyncio.run(main()) == "17 bolts"
    invalid, failed, found = results(lm.requests[-1])
    assert "3 is not of type 'string'" in invalid
    assert failed.startswith("Error: ToolError")
    assert found == "17"
    assert lm.requests[0].tools[0].description == "How many of an item are in stock."


def test_a_plain_call_on_the_sessions_loop_is_an_error_and_no_deadlock(url):
    async def main():
        async with mcp.Client(url) as client:
            agent = icl.self_consistency(2)(icl.react(await icl.mcp_tools(client))(ask))
            with pytest.raises(icl.DefinitionError, match="acall"):
                agent("How many bolts?")

    with icl.using(FakeLM(calling("in_stock", item="bolt"))):
        asyncio.run(main())


@pytest.mark.slow
def test_a_model_on_real_vllm_calls_a_servers_tool(url, vllm_url):
    question = "How many of the item 'bolt' are in stock?"

    async def main():
        async with mcp.Client(url) as client:
            count = returning(int, max_tokens=48)
            agent = icl.react(await icl.mcp_tools(client), max_turns=2)(count)
            try:
                return (await agent.arun(question)).trace
            except icl.ParseError as error:  # A model this small may never come to an answer.
                return error.trace

    with icl.using(vllm_url):
        trace = asyncio.run(main())
    assert next(node for node in trace.walk() if node.kind == "tool").name.endswith("/in_stock")
