"""The one error family. Services turn it into a gRPC status, and the client turns it back."""

import grpc
from google.rpc import error_details_pb2, status_pb2

DOMAIN = "smallhours"
DETAILS_HEADER = "grpc-status-details-bin"


class Error(Exception):
    """A refusal: a `reason` for programs, and a `message` that names the cause for people."""

    code = grpc.StatusCode.INTERNAL

    def __init__(self, reason: str, message: str, **metadata: str) -> None:
        super().__init__(message)
        self.reason = reason
        self.message = message
        self.metadata = metadata

    def status(self) -> status_pb2.Status:
        # Trailers are limited to 8 KB, and a message may quote its input.
        status = status_pb2.Status(code=self.code.value[0], message=_shorten(self.message, 1200))
        metadata = {key: _shorten(value, 200) for key, value in self.metadata.items()}
        status.details.add().Pack(
            error_details_pb2.ErrorInfo(reason=self.reason, domain=DOMAIN, metadata=metadata)
        )
        return status


class InvalidArgument(Error):
    code = grpc.StatusCode.INVALID_ARGUMENT


class NotFound(Error):
    code = grpc.StatusCode.NOT_FOUND


class AlreadyExists(Error):
    code = grpc.StatusCode.ALREADY_EXISTS


class Unauthenticated(Error):
    code = grpc.StatusCode.UNAUTHENTICATED


class PermissionDenied(Error):
    code = grpc.StatusCode.PERMISSION_DENIED


class FailedPrecondition(Error):
    code = grpc.StatusCode.FAILED_PRECONDITION


class Aborted(Error):
    code = grpc.StatusCode.ABORTED


class OutOfRange(Error):
    code = grpc.StatusCode.OUT_OF_RANGE


class ResourceExhausted(Error):
    code = grpc.StatusCode.RESOURCE_EXHAUSTED


class Unavailable(Error):
    code = grpc.StatusCode.UNAVAILABLE


class DeadlineExceeded(Error):
    code = grpc.StatusCode.DEADLINE_EXCEEDED


_BY_CODE = {kind.code: kind for kind in Error.__subclasses__()}


def from_rpc(error: grpc.Call | grpc.aio.AioRpcError) -> Error:
    """The error that the other side raised. With no reason of ours, the code's name stands in."""
    info = error_details_pb2.ErrorInfo(reason=error.code().name)
    for key, value in error.trailing_metadata() or ():
        if key == DETAILS_HEADER and isinstance(value, bytes):
            for detail in status_pb2.Status.FromString(value).details:
                detail.Unpack(info)
    rebuilt = _BY_CODE.get(error.code(), Error)(info.reason, error.details() or info.reason)
    rebuilt.code = error.code()
    rebuilt.metadata = dict(info.metadata)
    return rebuilt


def _shorten(text: str, size: int) -> str:
    encoded = text.encode(errors="replace")
    return encoded[:size].decode(errors="ignore") + ("…" if len(encoded) > size else "")
