"""The questions that a snapshot must answer as its node did."""

import base64
import json
import re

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
    results = {question: dpctl.run(*question.split(), *options, "-o", "json") for question in questions}
    found = {question: [result.returncode, json.loads(result.stdout or "null")] for question, result in results.items()}
    for _, document in found.values():
        if document and document["kind"] == "DeviceList":  # which asks for the version only where it matters
            document["sources"] = [each for each in document["sources"] if each["name"] != "kubelet-version"]
    return found


def everything_in(data: bytes) -> bytes:
    """With whatever is in base64 decoded, however deep."""
    runs = (run + b"=" * (-len(run) % 4) for run in re.findall(rb"[A-Za-z0-9+/]{16,}", data) if len(run) % 4 != 1)
    return data + b"".join(everything_in(base64.b64decode(run)) for run in runs)
