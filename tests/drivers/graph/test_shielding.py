import asyncio
import gc

from perdure.drivers.graph.shielding import shielded
from perdure.runs.commits import RunLost


async def test_a_commit_outlives_its_caller_and_its_loss_is_not_logged_as_an_error(caplog):
    begun, refuse, ended = asyncio.Event(), asyncio.Event(), asyncio.Event()

    async def commit():
        begun.set()
        await refuse.wait()
        ended.set()
        raise RunLost

    caller = asyncio.create_task(shielded(commit()))
    await begun.wait()
    caller.cancel()
    await asyncio.wait([caller])
    refuse.set()
    await ended.wait()
    del caller
    gc.collect()
    assert not caplog.records
