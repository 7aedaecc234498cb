"""Measures dpctl.pyz beside the installed command, on a Python that did not build it."""

import subprocess
import tempfile
from functools import partial

from tests.bench.measure import cost, in_turn, ratio, run
from tests.bench.release import installed
from tests.harness.programs import install_conda
from tests.harness.running import PROJECT

if __name__ == "__main__":
    python = install_conda("python-3.13", "python3", "python=3.13", "pip")
    subprocess.run([python, "-m", "compileall", "-q", python.parents[1] / "lib/python3.13"], capture_output=True)
    own, pyz = installed("other-python", PROJECT, python), PROJECT / "dist/dpctl.pyz"
    with tempfile.TemporaryDirectory() as scratch:
        subprocess.run([own, "snapshot", "--demo", "--quiet", f"{scratch}/node.json"], check=True)
        for command in ("list", "doctor --fail-on never"):
            words = [*command.split(), "--from", f"{scratch}/node.json"]
            runs = in_turn({"installed": partial(run, [own, *words]), "pyz": partial(run, [python, pyz, *words])}, 15)
            print(
                f"{words[0]}: installed {cost(runs['installed'])}; dpctl.pyz {cost(runs['pyz'])}, "
                f"{ratio(runs['pyz'], runs['installed'])}"
            )
