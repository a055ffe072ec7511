"""The lowest versions that pyproject.toml declares install together, and they work."""

import os
import subprocess
import tomllib
import venv
from pathlib import Path

import pytest
from packaging.requirements import Requirement

ROOT = Path(__file__).parents[1]
DEVELOPMENT_EXTRAS = {"benchmark", "docs", "lint", "test"}
TOOLS = ["hypothesis", "onnxruntime", "polars", "pytest", "pytest-timeout"]
# These need further tools, and reach no library that the others do not.
LEFT_OUT = ["tests/helm_chart", "tests/svm/solvers/*optimum.py", "tests/test_jobs.py"]


def lowest_pins():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    extras = project["optional-dependencies"]
    declared = [*project["dependencies"]]
    declared += [each for name in extras.keys() - DEVELOPMENT_EXTRAS for each in extras[name]]
    for requirement in map(Requirement, declared):
        bounds = [each.version for each in requirement.specifier if each.operator == ">="]
        # The full build differs only by its GPU code, which is a download of gigabytes.
        name = "xgboost-cpu" if requirement.name == "xgboost" else requirement.name
        if requirement.marker is None or requirement.marker.evaluate():
            yield f"{name}=={bounds[0]}" if bounds else name


@pytest.mark.acceptance
@pytest.mark.timeout(3600)
def test_the_tests_pass_with_the_lowest_versions(tmp_path):
    venv.create(tmp_path / "venv", with_pip=True)
    python = tmp_path / "venv/bin/python"
    install = [python, "-m", "pip", "install", "--quiet", "--no-compile"]
    subprocess.run([*install, *lowest_pins(), *TOOLS], check=True)
    subprocess.run([*install, "--no-deps", "--editable", ROOT], check=True)
    ignored = [f"--ignore-glob={each}" for each in LEFT_OUT]
    path = f"{python.parent}{os.pathsep}{os.environ['PATH']}"
    command = [python, "-m", "pytest", "--quiet", *ignored]
    subprocess.run(command, cwd=ROOT, env={**os.environ, "PATH": path}, check=True)
