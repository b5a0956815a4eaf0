import asyncio

from gateway.audit.gathering import Gathering


async def test_a_group_goes_on_together_once_it_is_full():
    gathering = Gathering()
    gathering.expected = 3
    first, gone = (asyncio.create_task(gathering.join()) for _ in range(2))
    await asyncio.sleep(0)
    assert not first.done()
    gone.cancel()
    await gathering.join()
    await asyncio.sleep(0)
    assert first.done() and gone.cancelled()


async def test_nobody_waits_for_callers_who_do_not_come():
    gathering = Gathering()
    gathering.expected = 100
    for _ in range(2):
        await asyncio.wait_for(asyncio.gather(gathering.join(), gathering.join()), 5)
        assert not gathering.waiting
