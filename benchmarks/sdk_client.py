"""Calls a tool through the official Python SDK, version 2, and prints its calls per CPU-second."""

import asyncio
import sys
import time

from mcp import Client

SECONDS = 5
CALLERS = 16


async def main(url: str) -> None:
    async with Client(url) as client:
        end, cpu = time.monotonic() + SECONDS, time.process_time()

        async def caller() -> int:
            calls = 0
            while time.monotonic() < end:
                calls += not (await client.call_tool("web_search", {"query": "x"})).is_error
            return calls

        calls = sum(await asyncio.gather(*(caller() for _ in range(CALLERS))))
        print(calls / (time.process_time() - cpu))


asyncio.run(main(sys.argv[1]))
