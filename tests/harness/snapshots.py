"""The questions that a snapshot must answer as its node did."""

import json
import subprocess

from tests.harness.running import Dpctl

QUESTIONS = (
    "list",
    "plugins",
    "topology",
    "checkpoint inspect",
    "checkpoint verify",
    "checkpoint repair",
    "fit --request gpu=2 --request cpu=2 --request memory=1Gi",
    "doctor",
)


def answers(dpctl: Dpctl, *options, questions=QUESTIONS) -> dict:
    """Each one's exit status and JSON."""
    results = {
        question: subprocess.run(dpctl.argv(*question.split(), *options, "-o", "json"), capture_output=True, text=True)
        for question in questions
    }
    assert not any("Traceback" in result.stderr for result in results.values()), results
    return {question: [result.returncode, json.loads(result.stdout or "null")] for question, result in results.items()}
