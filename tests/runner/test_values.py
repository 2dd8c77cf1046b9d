import pytest

from smallhours_runner.tools import values


@pytest.mark.parametrize("quoted", ["ab+cd/ef", "ab%2Bcd%2fef", r"ab\u002Bcd\/ef"])
def test_a_secret_is_hidden_however_a_server_quotes_it(quoted):
    assert values.without(f"Bad token {quoted}.", "", "ab+cd/ef") == "Bad token [hidden]."
