"""VERSION:PODS ...: compares `dpctl fit` with real kubelets, and fails on any disagreement.

dra:PODS compares its verdicts on claims with a real scheduler, and also fails if 2% of them are `depends`.
jobs:CASES compares it with a real scheduler on pods and Jobs over three nodes.
"""

import argparse
import multiprocessing
import os
import sys
import tempfile
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from itertools import repeat
from pathlib import Path

from tests.differential.claims import PODS_PER_CLUSTER, run_claims
from tests.differential.compare import run_machine
from tests.differential.jobs import prepare, run_jobs
from tests.harness.cluster import three_nodes
from tests.harness.images import build_dpctl_image
from tests.harness.programs import install_kubernetes

PODS_PER_MACHINE = 20
SCHEDULER = "1.34.3"


def compare_claims(pods: int, seed: int) -> bool:
    def progress(so_far: Counter) -> None:
        print(f"dra: {so_far['pods']} of {pods} pods done", file=sys.stderr, flush=True)

    seeds = range(seed, seed + -(-pods // PODS_PER_CLUSTER))
    total, reports = run_claims(SCHEDULER, seeds, progress)
    for report in reports:
        print(report)
    print(f"dra, {len(seeds)} clusters:", ", ".join(f"{count} {kind}" for kind, count in total.most_common()))
    return not reports and total["depends"] < 0.02 * total["pods"]


def compare_jobs(cases: int, seed: int) -> bool:
    total = Counter()
    with tempfile.TemporaryDirectory() as scratch, three_nodes(build_dpctl_image(Path(scratch))) as nodes:
        prepare(nodes)
        for start in range(seed, seed + cases, 20):
            tally, reports = run_jobs(nodes, range(start, min(start + 20, seed + cases)))
            total += tally
            print(
                *reports,
                f"jobs: {', '.join(f'{count} {kind}' for kind, count in total.most_common())}",
                sep="\n",
                flush=True,
            )
    return not any(kind.startswith("WRONG") for kind in total)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", nargs="*", default=["1.34.3:2000", "1.29.4:300", "1.23.6:300", "dra:500", "jobs:300"])
    parser.add_argument("--seed", type=int, default=0, help="of the first machine")
    parser.add_argument("--jobs", type=int, default=os.cpu_count() + 1, help="how many kubelets run at once")
    arguments, failed = parser.parse_args(), False
    os.environ.update(GRPC_VERBOSITY="NONE", GRPC_ENABLE_FORK_SUPPORT="0")
    for version, pods in (run.split(":") for run in arguments.runs):
        if version == "dra":
            failed |= not compare_claims(int(pods), arguments.seed)
            continue
        if version == "jobs":
            failed |= not compare_jobs(int(pods), arguments.seed)
            continue
        install_kubernetes(version)
        seeds, total = range(arguments.seed, arguments.seed + -(-int(pods) // PODS_PER_MACHINE)), Counter()
        with ProcessPoolExecutor(arguments.jobs, multiprocessing.get_context("spawn")) as pool:
            for tally, reports in pool.map(run_machine, repeat(version), seeds, repeat(PODS_PER_MACHINE)):
                total += tally
                failed |= bool(reports)
                for report in reports:
                    print(report, flush=True)
                print(f"{version}: {total['pods']} of {pods} pods done", file=sys.stderr, flush=True)
        print(
            f"{version}, {len(seeds)} machines:",
            ", ".join(f"{count} {kind}" for kind, count in total.most_common()),
            flush=True,
        )
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
