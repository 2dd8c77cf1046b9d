"""Turns a request's bytes into its message, within bounds of time and memory."""

import functools

from google.protobuf import message_factory
from google.protobuf.descriptor import Descriptor, FieldDescriptor
from google.protobuf.descriptor_pb2 import FieldDescriptorProto, FileDescriptorProto
from google.protobuf.message import DecodeError, Message

from smallhours.errors import InvalidArgument
from smallhours.service import checks


def request(kind: type[Message], body: bytes) -> Message:
    try:
        # An empty entry is 2 bytes on the wire and 300 in memory, so long lists are counted first.
        if len(body) > 2 * checks.MAX_LIST and (outline := _outline(kind.DESCRIPTOR)):
            for field, entries in outline.FromString(body).ListFields():
                checks.any_list(field.name, entries)
        return kind.FromString(body)
    except DecodeError:
        raise InvalidArgument(
            "MALFORMED_REQUEST",
            f"That is not a {kind.DESCRIPTOR.name}, or it is nested too deeply.",
        ) from None


@functools.cache
def _outline(kind: Descriptor) -> type[Message] | None:
    """A type that reads the lists of messages in `kind`, and leaves their entries as bytes."""
    lists = [
        FieldDescriptorProto(
            name=field.name,
            number=field.number,
            type=FieldDescriptorProto.TYPE_BYTES,
            label=FieldDescriptorProto.LABEL_REPEATED,
        )
        for field in kind.fields
        if field.is_repeated and field.type == FieldDescriptor.TYPE_MESSAGE
    ]
    file = FileDescriptorProto(name="outline.proto")
    file.message_type.add(name="Outline", field=lists)
    return message_factory.GetMessages([file])["Outline"] if lists else None
