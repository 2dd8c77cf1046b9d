import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]


def test_the_check_finds_drift_in_code_and_in_each_reference(tmp_path):
    for folder in ("protos", "scripts", "src", "services"):
        shutil.copytree(ROOT / folder, tmp_path / folder)
    paths = os.pathsep.join(map(str, [tmp_path / "src", *tmp_path.glob("services/*")]))

    def generate(*flags):
        command = [sys.executable, tmp_path / "scripts/generate.py", *flags]
        env = os.environ | {"PYTHONPATH": paths}
        return subprocess.run(command, env=env, capture_output=True, text=True)

    assert generate().returncode == 0
    for file, old, new in [
        ("protos/smallhours/runner/v1/runs.proto", "Reads one run.", "Reads a run."),
        ("src/smallhours/cli/runs.py", "List runs,", "List the runs,"),
        ("src/smallhours/settings.py", '"25s"', '"126s"'),
        ("src/smallhours/client/calls.py", "get_run =", "read_run ="),
    ]:
        (tmp_path / file).write_text((tmp_path / file).read_text().replace(old, new))
    checked = generate("--check")
    assert checked.returncode == 1
    assert {Path(line.split()[0]).name for line in checked.stdout.splitlines()} == {
        *("runs_pb2_grpc.py", "runs_pb2_grpc.pyi", "calls.py"),
        *("api.md", "commands.md", "settings.md"),
    }
    assert "126s" not in (tmp_path / "docs/reference/settings.md").read_text()


def test_the_reference_has_every_setting_that_the_code_names():
    files = [*ROOT.glob("src/**/*.py"), *ROOT.glob("services/**/*.py")]
    named = {name for f in files for name in re.findall(r'"(SMALLHOURS_\w*[A-Z])"', f.read_text())}
    reference = (ROOT / "docs/reference/settings.md").read_text()
    assert named and [name for name in named if f"| `{name}` |" not in reference] == []
