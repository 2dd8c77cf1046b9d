"""Compiles the protos into src/smallhours, with type stubs."""

import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent


def main() -> None:
    protos = sorted(path.relative_to(ROOT / "protos") for path in ROOT.glob("protos/**/*.proto"))
    outputs = [f"--{kind}_out=src" for kind in ("python", "grpc_python", "mypy", "mypy_grpc")]
    # protoc finds the mypy plugins on PATH.
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    subprocess.run(
        [sys.executable, "-m", "grpc_tools.protoc", "-Iprotos", *outputs, *map(str, protos)],
        cwd=ROOT,
        env=os.environ | {"PATH": path},
        check=True,
        stderr=sys.stdout,
    )
    for folder in {parent for proto in protos for parent in proto.parents[:2]}:
        (ROOT / "src" / folder / "__init__.py").touch()


if __name__ == "__main__":
    main()
