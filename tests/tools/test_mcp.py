"""Against a real MCP server, in a process of its own on loopback."""

import asyncio
import socket
import subprocess
import sys
import time

import mcp
import pytest

import promptflow_icl as icl
from promptflow_icl.testing import FakeLM
from tests.helpers import ask, returning
from tests.tools.test_react import calling, results

SERVER = """
import sys
from mcp.server.mcpserver import MCPServer

server = MCPServer("stock")

@server.tool()
def in_stock(item: str) -> int:
    "How many of an item are in stock."
    return {"bolt": 17}[item]

server.run("streamable-http", host="127.0.0.1", port=int(sys.argv[1]))
"""


@pytest.fixture(scope="module")
def url():
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    with subprocess.Popen([sys.executable, "-c", SERVER, str(port)]) as server:
        while server.poll() is None:
            with socket.socket() as probe:
                if probe.connect_ex(("127.0.0.1", port)) == 0:
                    break
            time.sleep(0.1)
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
