"""Install the locked version of uv into the folder given, with nothing but Python."""

import hashlib
import importlib.util
import subprocess
import sys
import tempfile
import urllib.request
from pathlib import Path


def main(target: Path) -> None:
    if sys.version_info < (3, 11):  # noqa: UP036 - this runs before any environment exists.
        sys.exit("Smallhours needs Python 3.11 or newer. Try: make up PYTHON=python3.11")
    import tomllib

    lock = tomllib.loads((Path(__file__).parent.parent / "uv.lock").read_text(encoding="utf-8"))
    locked = {package["name"]: package for package in lock["package"]}
    target.parent.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(dir=target.parent) as scratch:
        if importlib.util.find_spec("pip"):
            pip = ["-m", "pip"]
        else:  # Debian's Python comes with neither pip nor ensurepip. pip runs from its wheel.
            wheel = locked["pip"]["wheels"][0]
            path = Path(scratch, "pip.whl")
            with urllib.request.urlopen(wheel["url"], timeout=60) as reply:
                path.write_bytes(reply.read())
            if f"sha256:{hashlib.sha256(path.read_bytes()).hexdigest()}" != wheel["hash"]:
                sys.exit(f"{wheel['url']} does not have the hash that uv.lock records.")
            pip = [str(path / "pip")]
        draft = Path(scratch, "uv")
        install = ["install", "--quiet", "--target", draft, f"uv=={locked['uv']['version']}"]
        if subprocess.run([sys.executable, *pip, *install]).returncode:
            sys.exit("uv could not be installed. Put it on PATH and try again.")
        (draft / "bin/uv").replace(target)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
