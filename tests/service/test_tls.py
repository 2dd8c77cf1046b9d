from datetime import UTC, datetime, timedelta
from ipaddress import ip_address

import grpc
import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from prometheus_client import REGISTRY

from smallhours.grants.v1.keys_pb2 import ListKeysRequest
from smallhours.grants.v1.keys_pb2_grpc import KeyServiceStub
from smallhours.service import listener, peers
from smallhours.settings import SettingError
from tests.service.firing import assert_a_schedule_fires


def issue(folder, addresses=("127.0.0.1",)):
    """The settings of a certificate for those addresses, from a new authority."""
    folder.mkdir()
    authority_key, key = (ec.generate_private_key(ec.SECP256R1()) for _ in range(2))
    now, pem = datetime.now(UTC), serialization.Encoding.PEM

    def certify(name, key, extension):
        issuer, subject = (x509.Name.from_rfc4514_string(f"CN={n}") for n in (folder.name, name))
        validity = now - timedelta(hours=1), now + timedelta(hours=1)
        serial = x509.random_serial_number()
        builder = x509.CertificateBuilder(issuer, subject, key.public_key(), serial, *validity)
        certificate = builder.add_extension(extension, True).sign(authority_key, hashes.SHA256())
        return certificate.public_bytes(pem)

    names = x509.SubjectAlternativeName([x509.IPAddress(ip_address(a)) for a in addresses])
    files = {
        "CA": certify(folder.name, authority_key, x509.BasicConstraints(True, None)),
        "CERT": certify("service", key, names),
        "KEY": key.private_bytes(
            pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
        ),
    }
    for name, content in files.items():
        (folder / name).write_bytes(content)
    return {f"SMALLHOURS_TLS_{name}": str(folder / name) for name in files}


@pytest.fixture
def ours(tmp_path):
    return issue(tmp_path / "ours")


@pytest.fixture
def theirs(tmp_path):
    return issue(tmp_path / "theirs")


def trusting(settings):
    return {"SMALLHOURS_TLS_CA": settings["SMALLHOURS_TLS_CA"]}


async def gets_through(cluster, settings):
    async with peers.dial(cluster.address("grants"), settings) as channel:
        try:
            await KeyServiceStub(channel).ListKeys(
                ListKeysRequest(), **peers.options(cluster.admin_key)
            )
        except grpc.aio.AioRpcError as error:
            assert error.code() == grpc.StatusCode.UNAVAILABLE
            return False
    return True


async def test_tls_admits_only_clients_that_trust_the_certificate(cluster, ours, theirs):
    await cluster.start("grants", **ours)
    assert await gets_through(cluster, trusting(ours))
    assert not await gets_through(cluster, trusting(theirs))
    assert not await gets_through(cluster, {})


async def test_a_metric_says_when_the_certificate_expires(cluster, ours):
    await cluster.start("grants", **ours)
    expiry = REGISTRY.get_sample_value("smallhours_certificate_expiry_timestamp_seconds")
    assert 3000 < expiry - datetime.now(UTC).timestamp() <= 3600


async def test_mutual_tls_needs_a_certificate_from_our_authority(cluster, ours, theirs):
    await cluster.start("grants", **ours, SMALLHOURS_TLS_CLIENT_AUTH="on")
    assert await gets_through(cluster, ours)
    assert not await gets_through(cluster, trusting(ours))
    assert not await gets_through(cluster, theirs | trusting(ours))


async def test_a_schedule_fires_with_mutual_tls_between_all_services(cluster, ours):
    cluster.env |= ours | {"SMALLHOURS_TLS_CLIENT_AUTH": "on"}
    await cluster.start()
    await assert_a_schedule_fires(cluster.api())


@pytest.mark.parametrize("host", ["0.0.0.0", "[::]", "192.0.2.1", "localhost.example"])
def test_plaintext_beyond_loopback_is_refused_before_listening(host):
    with pytest.raises(SettingError, match="SMALLHOURS_ALLOW_PLAINTEXT"):
        listener.grpc_server(f"{host}:7453", {})


async def test_half_a_tls_setup_is_refused_by_name(cluster, ours, theirs):
    for settings, cause in (
        (ours | {"SMALLHOURS_TLS_KEY": ""}, "go together"),
        (ours | {"SMALLHOURS_TLS_KEY": theirs["SMALLHOURS_TLS_KEY"]}, "do not match"),
        (ours | {"SMALLHOURS_TLS_CERT": str(cluster.folder / "absent")}, "TLS_CERT.*cannot read"),
        ({"SMALLHOURS_TLS_CLIENT_AUTH": "on"}, "CLIENT_AUTH needs"),
    ):
        with pytest.raises(SettingError, match=cause):
            await cluster.start("grants", **settings)
