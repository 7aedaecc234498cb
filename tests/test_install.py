"""The README's ways of installing, each outside the checkout."""

import shutil
import subprocess
import sys
import zipfile

import pytest

from tests.harness.running import PROJECT, Dpctl, make

pytestmark = pytest.mark.timeout(600)


def run(*argv, cwd):
    result = subprocess.run(list(map(str, argv)), cwd=cwd, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result.stdout


@pytest.mark.parametrize("way", ["wheel", "git"])
def test_an_installed_dpctl_runs_the_demo(tmp_path, way):
    source = tmp_path / "source"
    shutil.copytree(PROJECT, source, ignore=shutil.ignore_patterns(".*", "__pycache__", "build", "dist", "tests"))
    if way == "wheel":
        run(sys.executable, "-m", "build", "--wheel", "--outdir", tmp_path, cwd=source)
        (package,) = tmp_path.glob("kube_dpctl-*-py3-none-any.whl")
    else:
        identity = ["-c", "user.name=test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false"]
        for command in (["init"], ["add", "."], ["commit", "-m", "test"]):
            run("git", *identity, *command, cwd=source)
        package = f"git+{source.as_uri()}"
    # A pip of its own, and bytecode for every dependency, would take most of the time.
    run(sys.executable, "-m", "venv", "--without-pip", "env", cwd=tmp_path)
    run(sys.executable, "-m", "pip", "--python", "env", "install", "--quiet", "--no-compile", package, cwd=tmp_path)
    shutil.rmtree(source)
    for name in ("dpctl", "kubectl-dp"):
        assert "ml/train-0/main" in run(f"env/bin/{name}", "--demo", "list", cwd=tmp_path)


@pytest.fixture(scope="module")
def pyz(tmp_path_factory):
    make("pyz", f"DIST={(folder := tmp_path_factory.mktemp('dist'))}")
    return folder / "dpctl.pyz"


def test_the_single_file_runs_with_nothing_installed(pyz, tmp_path):
    alone = Dpctl(lambda _, *argv: [sys.executable, "-I", "-S", pyz, *argv])
    assert "nvidia.com/gpu" in alone("--demo", "list", "-o", "yaml").stdout
    manifest = "kind: Pod\nspec:\n  containers:\n  - {name: a, resources: {limits: {nvidia.com/gpu: 1}}}\n"
    assert alone.json("--demo", "fit", "-f", "-", input=manifest)["pods"][0]["verdict"] == "admit"

    # To another Python, the bytecode in it is as good as none.
    foreign = tmp_path / "foreign.pyz"
    with zipfile.ZipFile(pyz) as built, zipfile.ZipFile(foreign, "w") as copy:
        for name in (name for name in built.namelist() if not name.endswith(".pyc")):
            copy.writestr(name, built.read(name))
    other = Dpctl(lambda _, *argv: [sys.executable, "-I", "-S", foreign, *argv])
    assert other("--demo", "list").stdout == alone("--demo", "list").stdout
