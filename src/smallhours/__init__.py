"""Smallhours runs AI agents when nobody is there."""

from typing import TYPE_CHECKING

__all__ = ["Client"]

if TYPE_CHECKING:
    from smallhours.client import Client
else:

    def __getattr__(name):
        # On first use, so that importing the package loads no gRPC.
        if name != "Client":
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from smallhours.client import Client

        return Client
