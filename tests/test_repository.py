import json
import os
import re
import shutil
import subprocess
import sys
import tomllib
import zipfile
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from shapeline import components, pipelines
from shapeline.pipelines.codegen.__main__ import generated_files

ROOT = Path(__file__).parents[1]


def test_generated_files_are_current():
    stale = [path for path, content in generated_files().items() if (ROOT / path).read_text("utf-8") != content]
    assert stale == [], "run `make generate`"


def test_every_public_name_is_there():
    assert pipelines.__all__ == [
        "ShapelineClassifier",
        "ShapelineRegressor",
        "build_pipeline",
        "fit",
        "load_spec",
        "run",
    ]
    assert all(callable(getattr(package, name)) for package in (components, pipelines) for name in package.__all__)


@pytest.mark.slow
@pytest.mark.skipif(not (ROOT / ".venv").exists(), reason="needs the .venv of `make install`")
def test_an_editor_follows_imports_of_public_and_inner_names(tmp_path):
    lines = ["from shapeline.components.lib.core.contract import Contract", "reveal_type(Contract)"]
    for package in (components, pipelines):
        for name in package.__all__:
            if not name.endswith("_op"):
                lines += [f"from {package.__name__} import {name}", f"reveal_type({name})"]
    (tmp_path / "program.py").write_text("\n".join(lines))
    command = [sys.executable, "-m", "pyright", "--outputjson", "--pythonpath", ROOT / ".venv/bin/python", "program.py"]
    # The second variable stops pyright from looking for a newer release of itself.
    environment = os.environ | {"PYTHONPATH": "", "PYRIGHT_PYTHON_IGNORE_WARNINGS": "1"}
    printed = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path, env=environment).stdout
    messages = [each["message"] for each in json.loads(printed)["generalDiagnostics"]]
    assert len(messages) == len(lines) // 2
    assert [each for each in messages if not re.match(r'Type of "\w+" is "(type\[|\()', each)] == []


def test_help_and_the_steps_declarations_load_no_heavy_library():
    script = """
import sys
from shapeline.pipelines.cli.app import app
app(["--help"], standalone_mode=False)
assert "pydantic" not in sys.modules
import shapeline.pipelines.spec.model
from shapeline.components.api.catalog import STEPS, load_step
list(map(load_step, STEPS))
print(*sys.modules, file=sys.stderr)
"""
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stderr.split()
    assert not {"tensorflow", "apache_beam", "kfp", "pyarrow", "numpy"} & set(loaded)


@pytest.mark.parametrize("python", ["3.11", "3.12", "3.13"])
@pytest.mark.parametrize(("system", "machine"), [("linux", "x86_64"), ("linux", "aarch64"), ("darwin", "arm64")])
def test_the_lock_pins_each_dependency_once_within_its_bounds(python, system, machine):
    environment = {"python_version": python, "python_full_version": f"{python}.1"}
    environment |= {"sys_platform": system, "platform_machine": machine}

    def applying(lines):
        parsed = map(Requirement, lines)
        return [each for each in parsed if not each.marker or each.marker.evaluate(environment)]

    pins = applying((ROOT / "requirements/runtime.txt").read_text().splitlines())
    pinned = {pin.name: str(pin.specifier).removeprefix("==") for pin in pins}
    assert len(pinned) == len(pins)
    declared = applying(tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"])
    assert {"tensorflow", "kfp", "apache-beam"} <= {each.name for each in declared}
    assert [str(each) for each in declared if pinned.get(canonicalize_name(each.name), "0") not in each.specifier] == []


def test_the_wheel_holds_every_file_of_the_packages(tmp_path):
    source, litter = tmp_path / "source", shutil.ignore_patterns("__pycache__", "examples", ".*")
    for folder in ("components", "pipelines"):
        shutil.copytree(ROOT / folder, source / folder, ignore=litter)
    expected = {f"shapeline/{path.relative_to(source)}" for path in source.rglob("*") if path.is_file()}
    for name in ("pyproject.toml", "LICENSE", "README.md"):
        if (ROOT / name).exists():
            shutil.copy(ROOT / name, source)
    command = [sys.executable, "-m", "build", "--wheel", "--no-isolation", "--outdir", tmp_path, source]
    subprocess.run(command, capture_output=True, check=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        assert {name for name in wheel.namelist() if ".dist-info/" not in name} == expected


def test_the_installer_says_what_to_do_without_a_usable_python(tmp_path):
    shutil.copytree(ROOT / "requirements", tmp_path / "requirements")
    command = ["sh", tmp_path / "requirements/install.sh"]
    ended = subprocess.run(command, capture_output=True, text=True, env=os.environ | {"PYTHON": "false"})
    assert (ended.returncode, "apt install python3" in ended.stderr) == (2, True)
    assert not (tmp_path / ".venv").exists()


@pytest.mark.skipif(not shutil.which("make") or bool(shutil.which("nvidia-smi")), reason="needs make, and no GPU")
def test_without_a_gpu_its_tests_say_so_and_fail_before_any_install(tmp_path):
    ended = subprocess.run(["make", "-f", ROOT / "Makefile", "test-gpu"], capture_output=True, text=True, cwd=tmp_path)
    assert (ended.returncode, "No NVIDIA GPU was found" in ended.stderr) == (2, True)
    assert list(tmp_path.iterdir()) == []


def test_the_workers_boot_program_is_of_the_locked_beam():
    [version] = re.findall(r"beam_python3\.13_sdk:(\S+)", (ROOT / "docker/Dockerfile").read_text())
    assert f"apache-beam=={version} ; python_full_version >= '3.12'" in (ROOT / "requirements/runtime.txt").read_text()
