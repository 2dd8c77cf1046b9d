"""The one error of the local stack."""


class StackError(Exception):
    """Something a person can mend. The message names the cause and is printed as it is."""
