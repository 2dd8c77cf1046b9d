import re
from pathlib import Path

from tests.chaos import checks
from tests.chaos.mutants import MUTANTS

TESTS = Path(__file__).parents[1]
PAGE = (TESTS.parent / "docs/guarantees.md").read_text()


def test_each_promise_names_tests_that_exist():
    promises = re.split(r"^\*\*\d+\. ", PAGE, flags=re.MULTILINE)[1:]
    assert len(promises) == 16
    for promise in promises:
        named = re.findall(r"`(\S+\.py)::(\w+)`", promise)
        assert named, promise
        for path, name in named:
            assert f"def {name}(" in (TESTS / path).read_text()


def test_the_page_lists_every_check_and_every_mutant():
    names = [*(check.__name__ for check in checks.CHECKS), *MUTANTS]
    assert [name for name in names if f"`{name}`" not in PAGE] == []
