"""CPU for one model call on loopback, through Perdure and through litellm alone: python -m benchmarks.model_calls"""

import asyncio
import multiprocessing
import statistics
import time
from functools import partial

from perdure.models import host
from perdure.models.base import ModelRequest
from perdure.models.registry import Models
from perdure.spec.provider import ProviderSpec
from tests.support.provider import Hold, ScriptedProvider, Turn

PASSES, CALLS, AT_ONCE = 3, 30, 1000


def serve(pipe):
    """In another process, so that its CPU is not counted."""
    with ScriptedProvider() as provider:
        provider.default = Turn("".join(f"{n:05} " for n in range(100)))  # streamed, 100 pieces
        hold = Hold()
        held = provider.script(Turn("ok", hold=hold))
        pipe.send((provider.settings, held))
        pipe.recv()
        deadline = time.monotonic() + 60
        while len(provider.requests_for(held)) < AT_ONCE and time.monotonic() < deadline:
            time.sleep(0.2)
        pipe.send(len(provider.requests_for(held)))
        hold.release()
        pipe.recv()


def history(rounds):
    messages = [{"role": "user", "content": "Hello"}]
    for n in range(rounds):
        call = {"id": f"c{n}", "type": "function", "function": {"name": "lookup", "arguments": "{}"}}
        messages.append({"role": "assistant", "content": None, "tool_calls": [call]})
        messages.append({"role": "tool", "tool_call_id": f"c{n}", "content": "x" * 1000})
    return messages


async def litellm_alone(settings, messages, stream):
    options = {"stream": True, "stream_options": {"include_usage": True}} if stream else {}
    response = await host.library().acompletion("openai/m", messages, max_retries=0, **settings, **options)
    if stream:
        host.library().stream_chunk_builder([chunk async for chunk in response])


async def cpu_ms(*calls):
    passes = [[] for _ in calls]
    for _ in range(PASSES):
        for call, results in zip(calls, passes, strict=True):
            await call()
            start = time.process_time()
            for _ in range(CALLS):
                await call()
            results.append((time.process_time() - start) * 1000 / CALLS)
    return [round(statistics.median(results), 3) for results in passes]


async def instant(messages, tools):
    return {"role": "assistant", "content": "ok"}


async def main(pipe):
    settings, held = pipe.recv()
    models = Models({"acme": ProviderSpec(**settings)}, {"function": instant})
    model = models.get("acme/m")
    await models.warm(["acme/m"])
    start = time.process_time()
    await model.complete(ModelRequest(history(0), []))
    print(f"first call after warming up: {(time.process_time() - start) * 1000:.0f} ms")
    for label, rounds, stream in [("1 message", 0, False), ("201 messages", 100, False), ("streamed", 0, True)]:
        ours = partial(model.complete, ModelRequest(history(rounds), []), len if stream else None)
        alone = partial(litellm_alone, settings, history(rounds), stream)
        print(f"{label}: [Perdure, litellm alone] ms =", await cpu_ms(ours, lambda alone=alone: host.run(alone())))
    for rounds in (3, 1000):
        call = partial(models.get("function").complete, ModelRequest(history(rounds), []))
        print(f"function, {2 * rounds + 1} messages: ms =", await cpu_ms(call))
    pipe.send("count")
    request = ModelRequest([{"role": "user", "content": held}], [])
    await asyncio.gather(*(model.complete(request) for _ in range(AT_ONCE)))
    print(f"open at once: {pipe.recv()} of {AT_ONCE}")
    pipe.send("done")


if __name__ == "__main__":
    ours, theirs = multiprocessing.Pipe()
    multiprocessing.Process(target=serve, args=(theirs,), daemon=True).start()
    asyncio.run(main(ours))
