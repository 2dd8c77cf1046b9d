import base64
import hmac
import json
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from smallhours.grants.v1.grants_pb2 import VERDICT_VALID, GrantClaims
from smallhours.settings import key_ring
from smallhours_grants.revocations import Standing, judge
from smallhours_grants.ring import Ring

VECTORS = json.loads((Path(__file__).parent / "vectors.json").read_text(encoding="utf-8"))
KEYS = key_ring(",".join(VECTORS["keys"]))
RING = Ring(KEYS)
TOKEN, CLAIMS = VECTORS["accepted"][0]["token"], VECTORS["accepted"][0]["claims"]

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=300)


def accepted(token):
    claims = RING.read(token)
    return claims if judge(claims, Standing(VECTORS["now"])) == VERDICT_VALID else None


def encode(data):
    return base64.urlsafe_b64encode(data).decode().rstrip("=")


def well_signed(text):
    """Signed by the standard library, which shares no code with the ring."""
    return f"{text}.{encode(hmac.digest(KEYS[0], text.encode(), 'sha256'))}"


@pytest.mark.parametrize("case", VECTORS["accepted"], ids=lambda case: case["why"])
def test_accepted_vector(case):
    assert accepted(case["token"]) == GrantClaims(**case["claims"])


@pytest.mark.parametrize("case", VECTORS["refused"], ids=lambda case: case["why"])
def test_refused_vector(case):
    assert accepted(case["token"]) is None


def test_the_first_key_signs():
    assert RING.sign(GrantClaims(**CLAIMS)) == TOKEN
    assert Ring(KEYS[::-1]).sign(GrantClaims(**CLAIMS)) == VECTORS["accepted"][1]["token"]


@pytest.mark.parametrize("keys", [[], [b"short"], [KEYS[0], b"x" * 31]])
def test_a_weak_ring_cannot_be_built(keys):
    with pytest.raises(ValueError, match="32 bytes"):
        Ring(keys)


@pytest.mark.parametrize(
    "change",
    [
        {"run_id": ""},
        {"run_id": CLAIMS["run_id"] + "\n"},
        {"schedule_id": "not-a-uuid"},
        {"user_id": "a\0b"},
        {"user_id": "u" * 201},
        {"expire_time": -1},
    ],
)
def test_unusable_claims_are_neither_signed_nor_read(change):
    claims = GrantClaims(**CLAIMS | change)
    with pytest.raises(ValueError, match="a grant needs"):
        RING.sign(claims)
    assert RING.read(well_signed("shg_" + encode(claims.SerializeToString()))) is None


def test_no_change_of_one_character_is_accepted():
    for at in range(len(TOKEN) + 1):
        for letter in ("", "A", "d", "-", "_", "+", "/", "=", ".", " ", "\n", "\0", "é", "\ud800"):
            for changed in (TOKEN[:at] + letter + TOKEN[at + skip :] for skip in (0, 1)):
                assert changed == TOKEN or RING.read(changed) is None


def test_the_prefix_is_signed_and_required():
    payload = TOKEN.partition(".")[0].removeprefix("shg_")
    assert RING.read(well_signed("shg_" + payload))
    for prefix in ("", "SHG_", "shk_"):
        assert RING.read(well_signed(prefix + payload)) is None


@seeded
@given(st.text(min_size=1, max_size=200).filter(lambda s: "\0" not in s), st.integers(1, 2**63 - 1))
def test_any_claims_come_back_as_they_were_signed(user_id, expire_time):
    claims = GrantClaims(**CLAIMS | {"user_id": user_id, "expire_time": expire_time})
    token = RING.sign(claims)
    assert token == well_signed("shg_" + encode(claims.SerializeToString()))
    assert RING.read(token) == claims


def test_the_longest_grant_can_be_read():
    claims = GrantClaims(**CLAIMS | {"user_id": "\U0001f319" * 200, "expire_time": 2**63 - 1})
    assert RING.read(RING.sign(claims)) == claims


@seeded
@given(st.text() | st.binary().map(encode), st.text() | st.binary().map(encode))
def test_noise_is_refused_signed_or_not(payload, mac):
    for token in (payload, f"shg_{payload}.{mac}", well_signed(f"shg_{payload}")):
        assert RING.read(token) is None
