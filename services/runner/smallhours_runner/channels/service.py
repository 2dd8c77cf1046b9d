"""ChannelService."""

from collections.abc import AsyncGenerator, Awaitable, Callable

from smallhours import errors
from smallhours.runner.v1 import channels_pb2 as pb
from smallhours.service import audit, callers, checks, ids, paging, requests
from smallhours.service.db import Connection, pause
from smallhours.type.v1.access_pb2 import ROLE_GRANT, Principal
from smallhours_runner.channels import directory, files, members, messages
from smallhours_runner.runtime import Runtime

MAX_NAME = 200
_POLL_SECONDS = 2.0


class ChannelHandlers:
    """`may_write_files` says whether a grant has `write_file`."""

    def __init__(
        self, runtime: Runtime, may_write_files: Callable[[Principal], Awaitable[bool]]
    ) -> None:
        self._db = runtime.db
        self._may_write_files = may_write_files

    async def CreateChannel(
        self, request: pb.CreateChannelRequest, caller: Principal
    ) -> pb.CreateChannelResponse:
        callers.require_enabled(caller)
        name = checks.text("name", request.name, MAX_NAME)

        async def create(conn: Connection) -> pb.CreateChannelResponse:
            channel_id = ids.new_id()
            await directory.put(conn, channel_id, name, caller.user_id)
            await members.replace(conn, channel_id, [caller.user_id], 0)
            await audit.record(self._db, conn, audit.Entry(caller, "channel.create", channel_id))
            channel = await directory.get(conn, channel_id, caller.user_id)
            return pb.CreateChannelResponse(channel=channel)

        return await requests.once(self._db, caller, request, pb.CreateChannelResponse, create)

    async def PutChannel(
        self, request: pb.PutChannelRequest, caller: Principal
    ) -> pb.PutChannelResponse:
        channel_id = directory.shared_id("channel.id", request.channel.id)
        name = checks.text("channel.name", request.channel.name, MAX_NAME)
        async with self._db.transaction() as conn:
            await directory.put(conn, channel_id, name)
            await audit.record(self._db, conn, audit.Entry(caller, "channel.put", channel_id))
            channel = await directory.get(conn, channel_id, caller.user_id)
        return pb.PutChannelResponse(channel=channel)

    async def SetMembers(
        self, request: pb.SetMembersRequest, caller: Principal
    ) -> pb.SetMembersResponse:
        channel_id = directory.shared_id("channel_id", request.channel_id)
        checks.length("user_ids", request.user_ids, members.MAX_MEMBERS)
        user_ids = [checks.user_id("user_ids", user_id) for user_id in request.user_ids]
        async with self._db.transaction() as conn:
            last_sequence = await directory.lock_one(conn, channel_id)
            joined, left = await members.replace(conn, channel_id, user_ids, last_sequence)
            entries = (
                audit.Entry(caller, action, channel_id, user_id)
                for action, changed in (("member.add", joined), ("member.remove", left))
                for user_id in changed
            )
            await audit.record(self._db, conn, *entries)
            if left:
                await self._db.notify(conn, directory.TOPIC, [channel_id])
            channel = await directory.get(conn, channel_id, caller.user_id)
        return pb.SetMembersResponse(channel=channel)

    async def DeleteChannel(
        self, request: pb.DeleteChannelRequest, caller: Principal
    ) -> pb.DeleteChannelResponse:
        channel_id = directory.shared_id("id", request.id)
        async with self._db.transaction() as conn:
            if found := await directory.close(self._db, conn, channel_id):
                await audit.record(
                    self._db, conn, audit.Entry(caller, "channel.delete", channel_id)
                )
        while True:
            async with self._db.transaction() as conn:
                if not await directory.empty(conn, channel_id):
                    break
            found = True
        if not found:
            raise checks.not_found("channel", channel_id)
        return pb.DeleteChannelResponse()

    async def GetChannel(
        self, request: pb.GetChannelRequest, caller: Principal
    ) -> pb.GetChannelResponse:
        if caller.user_id:
            channel_id = await members.readable(self._db.pool, caller, request.id)
        else:
            channel_id = checks.text("id", request.id, checks.MAX_ID, required=True)
        channel = await directory.get(self._db.pool, channel_id, caller.user_id)
        return pb.GetChannelResponse(channel=channel)

    async def ListChannels(
        self, request: pb.ListChannelsRequest, caller: Principal
    ) -> pb.ListChannelsResponse:
        page = paging.Page(request, str)
        [after] = page.after or [""]
        found = await directory.of_user(self._db.pool, caller.user_id, after, page.limit)
        channels, token = page.cut(found, lambda channel: [channel.id])
        return pb.ListChannelsResponse(channels=channels, next_page_token=token)

    async def PostMessage(
        self, request: pb.PostMessageRequest, caller: Principal
    ) -> pb.PostMessageResponse:
        callers.require_enabled(caller)
        text = checks.text("text", request.text, messages.MAX_TEXT, required=True)
        request_id = checks.text("request_id", request.request_id, 128)
        # Under the user's id, so that nobody can take up another's key, or a notice's.
        key = request_id and f"{caller.user_id}\n{request_id}"
        async with self._db.transaction() as conn:
            channel_id = await members.require(conn, caller, request.channel_id)
            new = messages.NewMessage(
                channel_id, pb.AUTHOR_USER, text, caller.user_id, dedupe_key=key
            )
            [sequence] = await messages.post(self._db, conn, [new])
            if sequence is None:
                raise checks.not_found("channel", channel_id)
            [message] = (await messages.at(conn, [(channel_id, sequence)])).values()
        return pb.PostMessageResponse(message=message)

    async def ListMessages(
        self, request: pb.ListMessagesRequest, caller: Principal
    ) -> pb.ListMessagesResponse:
        page, newest_first = paging.Page(request, int), request.newest_first
        after = checks.number("after_sequence", request.after_sequence, 0, messages.END)
        before = messages.END
        if page.after:
            after, before = (after, page.after[0]) if newest_first else (page.after[0], before)
        channel_id = await members.readable(self._db.pool, caller, request.channel_id)
        found = await messages.between(
            self._db.pool, channel_id, after, before, page.limit, newest_first=newest_first
        )
        shown, token = page.cut(found, lambda message: [message.sequence], pb.Message.ByteSize)
        return pb.ListMessagesResponse(messages=shown, next_page_token=token)

    async def WatchMessages(
        self, request: pb.WatchMessagesRequest, caller: Principal
    ) -> AsyncGenerator[pb.WatchMessagesResponse, None]:
        after = checks.number("after_sequence", request.after_sequence, 0, messages.END)
        channel_id = await members.readable(self._db.pool, caller, request.channel_id)
        with self._db.subscribe(directory.TOPIC, channel_id) as posted:
            while True:
                found = await messages.between(
                    self._db.pool, channel_id, after, messages.END, 200, newest_first=False
                )
                # Checked after the read, so nothing posted since they left is ever sent.
                await members.readable(self._db.pool, caller, channel_id)
                for message in found:
                    yield pb.WatchMessagesResponse(message=message)
                    after = message.sequence
                if not found:
                    await pause(posted, _POLL_SECONDS)

    async def MarkRead(self, request: pb.MarkReadRequest, caller: Principal) -> pb.MarkReadResponse:
        wanted = checks.number("sequence", request.sequence, 0, messages.END) or messages.END
        channel_id = await members.readable(self._db.pool, caller, request.channel_id)
        channel = await directory.get(self._db.pool, channel_id, caller.user_id)
        sequence = min(wanted, channel.last_sequence)
        await members.mark_read(self._db.pool, [(channel_id, caller.user_id, sequence)])
        unread = min(channel.unread_count, channel.last_sequence - sequence)
        return pb.MarkReadResponse(unread_count=unread)

    async def PutFile(self, request: pb.PutFileRequest, caller: Principal) -> pb.PutFileResponse:
        callers.require_enabled(caller)
        channel_id = await members.require(self._db.pool, caller, request.channel_id)
        if caller.role == ROLE_GRANT and not await self._may_write_files(caller):
            raise errors.PermissionDenied(
                "TOOL_NOT_APPROVED", "This run's schedule was not approved to use write_file."
            )
        async with self._db.transaction() as conn:
            content = {request.path: request.content}
            [file] = await files.write(conn, channel_id, content, caller.user_id)
            await audit.record(self._db, conn, audit.Entry(caller, "file.put", channel_id))
        return pb.PutFileResponse(file=file)

    async def GetFile(self, request: pb.GetFileRequest, caller: Principal) -> pb.GetFileResponse:
        channel_id = await members.readable(self._db.pool, caller, request.channel_id)
        if not (found := await files.get(self._db.pool, channel_id, request.path)):
            raise checks.not_found("file", request.path)
        return pb.GetFileResponse(file=found[0], content=found[1])

    async def ListFiles(
        self, request: pb.ListFilesRequest, caller: Principal
    ) -> pb.ListFilesResponse:
        page = paging.Page(request, str)
        [after] = page.after or [""]
        prefix = checks.text("prefix", request.prefix, files.MAX_PATH)
        channel_id = await members.readable(self._db.pool, caller, request.channel_id)
        found = await files.listing(self._db.pool, channel_id, prefix, after, page.limit)
        shown, token = page.cut(found, lambda file: [file.path])
        return pb.ListFilesResponse(files=shown, next_page_token=token)

    async def DeleteFile(
        self, request: pb.DeleteFileRequest, caller: Principal
    ) -> pb.DeleteFileResponse:
        async with self._db.transaction() as conn:
            channel_id = await members.readable(conn, caller, request.channel_id)
            if not await files.delete(conn, channel_id, request.path):
                raise checks.not_found("file", request.path)
            await audit.record(self._db, conn, audit.Entry(caller, "file.delete", channel_id))
        return pb.DeleteFileResponse()
