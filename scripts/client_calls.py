"""Writes the client's table of calls from the compiled protos."""

import re
from collections import Counter
from collections.abc import Iterator

from google.protobuf import descriptor_pb2 as pb

from smallhours.type.v1 import access_pb2

INTERNAL_ROLES = {access_pb2.ROLE_SCHEDULER, access_pb2.ROLE_RUNNER}


def is_public(method: pb.MethodDescriptorProto) -> bool:
    access = method.options.Extensions[access_pb2.access]
    return access.credential_in_request or bool(set(access.roles) - INTERNAL_ROLES)


def comments(file: pb.FileDescriptorProto) -> dict[tuple[int, ...], str]:
    """Each element's comment as one line, by its path in the file's descriptor."""
    places = file.source_code_info.location
    return {tuple(place.path): " ".join(place.leading_comments.split()) for place in places}


def source(files: list[pb.FileDescriptorProto]) -> str:
    messages = {f".{f.package}.{m.name}": (f, m) for f in files for m in f.message_type}
    uses = Counter(m.name for f in files for service in f.service for m in service.method)
    imports = set()

    def refer(type_name: str) -> str:
        file, message = messages[type_name]
        module = file.name.rpartition("/")[2].replace(".proto", "_pb2")
        # Every service has an audit_pb2.
        alias = f"{file.package.split('.')[1]}_{module}" if module == "audit_pb2" else module
        imports.add(f"from {file.package} import {module}" + f" as {alias}" * (alias != module))
        return f"{alias}.{message.name}"

    def entries(file: pb.FileDescriptorProto) -> Iterator[str]:
        for service in file.service:
            for method in filter(is_public, service.method):
                name = re.sub(r"(?<!^)(?=[A-Z])", "_", method.name).lower()
                if uses[method.name] > 1:
                    name = name.replace("_", f"_{file.package.split('.')[1]}_", 1)
                fields = messages[method.output_type][1].field
                paged = any(field.name in ("next_page_token", "next_cursor") for field in fields)
                kind = "Stream" if method.server_streaming else "Paged" if paged else "Unary"
                types = [method.input_type, method.output_type]
                types += [] if kind == "Unary" else [fields[0].type_name]
                yield f'    {name} = {kind}("{service.name}", {", ".join(map(refer, types))})'

    body = [entry for file in files for entry in entries(file)]
    head = [
        "# Generated from the protos by scripts/generate.py. Do not edit.",
        "# ruff: noqa: E501, I001",
        "# fmt: off",
        "from smallhours.client.kinds import Connected, Paged, Stream, Unary",
    ]
    return "\n".join([*head, *sorted(imports), "", "", "class Calls(Connected):", *body, ""])
