import pytest

from smallhours.settings import Setting
from smallhours.stack import environment
from smallhours.stack.errors import StackError
from smallhours.stack.home import API_KEY, DEFAULT_ADDRESSES, USER, Home
from smallhours_scheduler import settings as scheduler_settings


@pytest.fixture
def home(tmp_path):
    home = Home(tmp_path)
    home.store(DEFAULT_ADDRESSES | {USER: "user-1"} | environment.new_secrets())
    home.key_file.write_text("local-key\n")
    return home


def test_a_client_finds_the_stack_and_learns_no_service_secret(home):
    assert home.client_settings({}) == DEFAULT_ADDRESSES | {API_KEY: "local-key", USER: "user-1"}


def test_the_local_admin_key_is_not_sent_to_another_deployment(home):
    found = home.client_settings({"SMALLHOURS_RUNNER_ADDR": "runner.example.com:443"})
    assert found == DEFAULT_ADDRESSES | {"SMALLHOURS_RUNNER_ADDR": "runner.example.com:443"}


def test_another_key_does_not_act_for_the_local_user(home):
    assert home.client_settings({API_KEY: "mine"}) == DEFAULT_ADDRESSES | {API_KEY: "mine"}


@pytest.mark.parametrize("content", [b"", b"{", b"[]", b'{"a": 1}', b"\xff\xff\xff"])
def test_damaged_settings_are_named_and_never_replaced(home, content):
    home.settings_file.write_bytes(content)
    with pytest.raises(StackError, match=r"settings\.json"):
        home.stored()


def test_the_schedulers_own_settings_go_to_it_alone():
    own = {s.name: "1" for s in vars(scheduler_settings).values() if isinstance(s, Setting)}
    assert own.keys() == set(environment.SCHEDULER_ONLY)
    assert environment.for_service("scheduler", own) == own
    assert environment.for_service("runner", own) == environment.for_service("grants", own) == {}
