import pytest

from smallhours.service.cipher import Cipher, Undecryptable

OLD, NEW = b"o" * 32, b"n" * 32


def test_a_value_opens_only_whole_in_its_own_row_and_with_its_key():
    sealed = Cipher([OLD]).seal(b"token", "row 1")
    assert sealed != Cipher([OLD]).seal(b"token", "row 1")
    for key, value, purpose in (
        (NEW, sealed, "row 1"),
        (OLD, sealed, "row 2"),
        (OLD, sealed[:-1], "row 1"),
    ):
        with pytest.raises(Undecryptable):
            Cipher([key]).open(value, purpose)


def test_resealing_frees_the_old_key():
    rotating = Cipher([NEW, OLD])
    resealed = rotating.reseal(Cipher([OLD]).seal(b"token", "row"), "row")
    assert Cipher([NEW]).open(resealed, "row") == b"token"
    assert rotating.reseal(resealed, "row") is None
