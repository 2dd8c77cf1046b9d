"""The three shapes of call. Each takes its request's fields as typed keyword arguments."""

from collections.abc import Callable, Generator, Iterator
from typing import Any, Generic, ParamSpec, TypeVar

from google.protobuf.message import Message

from smallhours.client.connection import Connection, Method

P = ParamSpec("P")
Response = TypeVar("Response", bound=Message)
Item = TypeVar("Item", bound=Message)

# A call with a request_id is repeatable too. These others say the same the second time; a
# repeated Delete, ResolveApproval or SubmitToolResult would report a success as a failure.
_REPEATABLE = (
    *("Get", "List", "Sum", "Preview", "Verify", "Put", "Set", "Mark", "Adjust", "Cancel"),
    *("Pause", "ResumeScheduleRequest", "Hold", "Revoke", "Disable", "Enable", "Erase"),
)


class Connected:
    _connection: Connection


class Pages(Generic[Response, Item]):
    """Every item of a list. `first` is the first reply; later pages are read as you iterate."""

    def __init__(self, fetch: Callable[[Any], Response], request: Any) -> None:
        self._fetch, self._request = fetch, request
        self.first = fetch(request)

    def __iter__(self) -> Iterator[Item]:
        request = type(self._request).FromString(self._request.SerializeToString())
        page: Any = self.first
        while True:
            items = getattr(page, page.DESCRIPTOR.fields[0].name)
            yield from items
            if getattr(page, "next_page_token", ""):
                request.page_token = page.next_page_token
            elif items and hasattr(page, "next_cursor"):
                request.after_cursor = page.next_cursor
            else:
                return
            page = self._fetch(request)


def _method(service: str, request: Any, response: Any) -> Method:
    name = request.DESCRIPTOR.name
    path = f"/{request.DESCRIPTOR.file.package}.{service}/{name.removesuffix('Request')}"
    return Method(path, response, name.startswith(_REPEATABLE))


class Unary(Generic[P, Response]):
    def __init__(self, service: str, request: Callable[P, Message], response: type[Response]):
        self._request, self.method = request, _method(service, request, response)

    def __get__(self, client: Connected, _owner: object = None) -> Callable[P, Response]:
        def call(*args: P.args, **fields: P.kwargs) -> Response:
            reply: Response = client._connection.call(self.method, self._request(*args, **fields))
            return reply

        return call


class Paged(Generic[P, Response, Item]):
    def __init__(
        self, service: str, request: Callable[P, Message], response: type[Response], _: type[Item]
    ) -> None:
        self._request, self.method = request, _method(service, request, response)

    def __get__(
        self, client: Connected, _owner: object = None
    ) -> Callable[P, Pages[Response, Item]]:
        def call(*args: P.args, **fields: P.kwargs) -> Pages[Response, Item]:
            first = self._request(*args, **fields)
            return Pages(lambda request: client._connection.call(self.method, request), first)

        return call


class Stream(Generic[P, Item]):
    def __init__(
        self, service: str, request: Callable[P, Message], response: type[Message], _: type[Item]
    ) -> None:
        self._request, self.method = request, _method(service, request, response)

    def __get__(
        self, client: Connected, _owner: object = None
    ) -> Callable[P, Generator[Item, None, None]]:
        def call(*args: P.args, **fields: P.kwargs) -> Generator[Item, None, None]:
            request = self._request(*args, **fields)
            position = "cursor" if hasattr(request, "after_cursor") else "sequence"
            for reply in client._connection.stream(self.method, request):
                content = getattr(reply, reply.DESCRIPTOR.fields[0].name)
                items: Any = [content] if isinstance(content, Message) else content
                for item in items:
                    setattr(request, f"after_{position}", getattr(item, position))
                    yield item

        return call
