import asyncio

from smallhours.service.batcher import Batcher


async def test_concurrent_calls_share_batches_and_a_bad_item_fails_alone():
    sizes = []

    async def invert(numbers):
        sizes.append(len(numbers))
        return [1 / number for number in numbers]

    batcher = Batcher(invert, size=4)
    answers = await asyncio.gather(*map(batcher, [1, 2, 4, 8, 0, 10]), return_exceptions=True)
    assert isinstance(answers.pop(4), ZeroDivisionError)
    assert answers == [1, 0.5, 0.25, 0.125, 0.1]
    assert sizes == [4, 2, 1, 1]


async def test_an_outage_is_not_tried_again_item_by_item():
    sizes = []

    async def away(items):
        sizes.append(len(items))
        raise ConnectionRefusedError

    answers = await asyncio.gather(*map(Batcher(away), range(8)), return_exceptions=True)
    assert all(isinstance(answer, ConnectionRefusedError) for answer in answers)
    assert sizes == [8]
