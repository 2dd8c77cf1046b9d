from smallhours.errors import InvalidArgument


class WhenError(InvalidArgument):
    """A `when` or a time zone that cannot be used. `str()` of it is the cause, as a clause."""

    def __init__(self, cause: str, reason: str = "INVALID_WHEN") -> None:
        super().__init__(reason, cause)
        self.message = f"{cause[0].upper()}{cause[1:]}."
