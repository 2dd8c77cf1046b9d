"""Generates the gRPC code, the client's calls and docs/reference. `--check` only reports drift."""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from google.protobuf import descriptor_pb2

ROOT = Path(__file__).resolve().parent.parent


def compile_protos() -> tuple[dict[Path, str], bytes]:
    """The generated files by their path in the project, and the protos' descriptors."""
    protos = sorted(path.relative_to(ROOT / "protos") for path in ROOT.glob("protos/**/*.proto"))
    # protoc finds the mypy plugins on PATH.
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    with tempfile.TemporaryDirectory() as folder:
        options = [f"--{kind}_out={folder}" for kind in ("python", "grpc_python")]
        options += [f"--{kind}_out=quiet:{folder}" for kind in ("mypy", "mypy_grpc")]
        options += [f"--descriptor_set_out={folder}/descriptors", "--include_source_info"]
        subprocess.run(
            [sys.executable, "-m", "grpc_tools.protoc", "-Iprotos", *options, *map(str, protos)],
            cwd=ROOT,
            env=os.environ | {"PATH": path},
            check=True,
        )
        made = Path(folder).rglob("*.py*")
        files = {"src" / file.relative_to(folder): file.read_text("utf-8") for file in made}
        descriptors = Path(folder, "descriptors").read_bytes()
    packages = {parent for proto in protos for parent in proto.parents[:2]}
    return files | {"src" / package / "__init__.py": "" for package in packages}, descriptors


def settle(files: dict[Path, str], check: bool) -> list[Path]:
    """Gives the files that differ from what they should hold, and mends them unless `check`."""
    stale = []
    for path, text in files.items():
        if not (ROOT / path).exists() or (ROOT / path).read_text("utf-8") != text:
            stale.append(path)
            if not check:
                (ROOT / path).parent.mkdir(parents=True, exist_ok=True)
                (ROOT / path).write_text(text, "utf-8")
    return stale


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true", help="change nothing; exit 1 on drift")
    check = parser.parse_args().check

    code, descriptors = compile_protos()
    stale = settle(code, check)
    for left_over in {path.relative_to(ROOT) for path in ROOT.glob("src/**/*_pb2*.py*")} - {*code}:
        if left_over.suffix != ".pyc":
            stale.append(left_over)
            if not check:
                (ROOT / left_over).unlink()

    # Each later step imports what the one before it wrote.
    import client_calls

    protos = list(descriptor_pb2.FileDescriptorSet.FromString(descriptors).file)
    stale += settle({Path("src/smallhours/client/calls.py"): client_calls.source(protos)}, check)

    import references

    stale += settle(references.pages(protos), check)

    for path in stale:
        print(f"{path} is out of date: run `make generate`." if check else f"Updated {path}")
    sys.exit(1 if check and stale else 0)


if __name__ == "__main__":
    main()
