"""The server's OpenAPI document, with the operator's routes. `python -m tests.compatibility.openapi` prints it."""

import asyncio
import json
import tempfile
from concurrent.futures import ThreadPoolExecutor

from perdure.api.app import create_app
from perdure.runtime import Runtime
from perdure.settings import load_settings
from perdure.spec.config import Config


def document():
    async def read(folder):
        settings = load_settings(database_url=f"sqlite:///{folder}/perdure.db", operator_key="k" * 40)
        config = Config(providers={"openai": {"api_key": "unused"}}, agents={"main": {"model": "openai/gpt-4o"}})
        async with Runtime.open(config, settings) as runtime:
            return create_app(runtime).openapi()

    # In a thread, because `asyncio.run` would replace the event loop of a test.
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(1) as thread:
        return thread.submit(asyncio.run, read(folder)).result()


if __name__ == "__main__":
    print(json.dumps(document()))
