import math
import random

import genai_prices
import pytest

from smallhours import errors
from smallhours.runner.v1.credits_pb2 import Usage
from smallhours.settings import SettingError
from smallhours_runner import settings
from smallhours_runner.credits import prices


@pytest.mark.parametrize(
    "model",
    [
        "openai:gpt-4o-mini",
        "openai:o3",
        "anthropic:claude-haiku-4-5",
        "anthropic:claude-sonnet-4-5",
    ],
)
async def test_a_charge_is_the_published_cost_rounded_up_and_within_its_bound(cluster, model):
    tariff, dice = await prices.tariff(cluster.sql, {}, model), random.Random(1)
    provider, name = model.split(":")
    for size in [*(dice.randrange(400_000) for _ in range(50)), 3, 200_000, 200_001]:
        read, write, output = dice.randint(0, size // 2), dice.randint(0, size // 2), size // 9
        cached = {"cache_read_tokens": read, "cache_write_tokens": write, "output_tokens": output}
        micros, _ = tariff.charge(Usage(input_tokens=size - read - write, **cached))
        usage = genai_prices.Usage(input_tokens=size, **cached)
        published = genai_prices.calc_price(usage, name, provider_id=provider).total_price
        assert micros == math.ceil(published * 1_000_000)
        assert micros <= tariff.bound(size, output) <= tariff.bound(size + 100_000, output)


async def test_a_long_prompt_pays_the_higher_tier(cluster):
    tariff = await prices.tariff(cluster.sql, {}, "anthropic:claude-sonnet-4-5")
    short, long = (tariff.charge(Usage(input_tokens=n))[1] for n in (200_000, 200_001))
    assert long.input_micros > short.input_micros


@pytest.mark.parametrize("model", ["openai:llama3", "nobody:gpt-4o", "openai:whisper-1", ""])
async def test_a_model_with_no_price_is_refused_and_not_free(cluster, model):
    env = {"SMALLHOURS_MODEL": "openai:another", "SMALLHOURS_MODEL_PRICE": "0,0"}
    with pytest.raises(errors.FailedPrecondition, match="PutPrice"):
        await prices.tariff(cluster.sql, env, model)


async def test_an_operators_price_beats_the_setting_which_beats_the_published_one(cluster):
    model, api = "openai:gpt-4o-mini", cluster.api(None)
    stated = {"SMALLHOURS_MODEL": model, "SMALLHOURS_MODEL_PRICE": " $1.5 , .0000001"}

    async def cost(env):
        return (await prices.tariff(cluster.sql, env, model)).bound(1_000_000, 1)

    await cluster.start("grants", "runner")
    assert (await cost({}), await cost(stated)) == (150_001, 1_500_001)
    price = (await api.PutPrice(price={"model": model, "input_micros": 7})).price
    assert (price.cache_read_micros, list((await api.ListPrices()).prices)) == (7, [price])
    assert await cost(stated) == 7
    await api.DeletePrice(model=model)
    assert await cost(stated) == 1_500_001
    with pytest.raises(errors.InvalidArgument, match="PROVIDER:NAME"):
        await api.PutPrice(price={"model": "llama3"})
    with pytest.raises(errors.InvalidArgument, match="output_micros"):
        await api.PutPrice(price={"model": model, "output_micros": -1})


@pytest.mark.parametrize("text", ["1", "0,15,0,60", "-1,2", "nan,1", "1e3,1", "1,"])
def test_a_stated_price_that_is_unclear_is_refused(text):
    with pytest.raises(SettingError, match="INPUT,OUTPUT"):
        settings.MODEL_PRICE({"SMALLHOURS_MODEL_PRICE": text})
