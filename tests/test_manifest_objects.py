"""Objects that ask for devices outside a pod template: each is judged as a pod, or named as not judged."""

from dataclasses import replace

import pytest

from dpctl import Unreadable, read_pods

GPU = "example.com/gpu"
POD = "kind: Pod\nmetadata: {name: web}\nspec: {containers: [{name: main, image: a}]}\n"


def limits(count):
    return f"{{limits: {{{GPU}: {count}}}}}"


def made(kind, spec):
    return f"kind: {kind}\nmetadata: {{name: job}}\nspec: {spec}\n"


def read(text):
    return read_pods(text.encode(), "f")


def gpus_of(pod):
    return [int(each.limits.get(GPU, 0)) for each in pod.containers]


JUDGED = {
    "kserve": (made("InferenceService", f"{{predictor: {{model: {{resources: {limits(2)}}}}}}}"), {"job": [2]}),
    "kserve with a container": (
        made(
            "InferenceService",
            f"{{predictor: {{model: {{resources: {limits(2)}}}, containers: [{{name: c, resources: {limits(1)}}}]}}}}",
        ),
        {"job": [1, 2]},
    ),
    "trainjob": (made("TrainJob", f"{{trainer: {{resourcesPerNode: {limits(4)}}}}}"), {"job": [4]}),
    "argo": (
        made(
            "Workflow",
            f"""
  templates:
  - name: all
    steps: [[{{name: a, template: train}}]]
  - name: train
    container: {{resources: {limits(2)}}}
    sidecars: [{{name: watch, resources: {limits(1)}}}]
    initContainers: [{{name: warm, resources: {limits(3)}}}]
  - name: score
    script: {{source: "limits a/b: 1", resources: {limits(1)}}}""",
        ),
        {"job/train": [3, 2, 1], "job/score": [1]},
    ),
    "tekton": (
        made("Task", f"{{steps: [{{name: a, computeResources: {limits(1)}}}, {{computeResources: {limits(2)}}}]}}"),
        {"job": [1, 2]},
    ),
    "tekton's step template": (
        made("Task", f"{{stepTemplate: {{computeResources: {limits(2)}}}, steps: [{{name: a}}, {{name: b}}]}}"),
        {"job": [2, 2]},
    ),
    "spark": (
        made(
            "SparkApplication",
            f"""
  sparkConf: {{spark.executor.resource.gpu.amount: "2"}}
  driver: {{cores: 1, memory: 512m}}
  executor: {{cores: 1, memory: 512m, gpu: {{name: {GPU}, quantity: 2}}}}""",
        ),
        {"job": [2]},
    ),
    "kubevirt": (
        made(
            "VirtualMachineInstance",
            f"""
  domain:
    resources: {{requests: {{memory: 1Gi}}, overcommitGuestOverhead: true}}
    devices:
      gpus: [{{name: a, deviceName: {GPU}}}, {{name: b, deviceName: {GPU}}}]
      hostDevices: [{{name: c, deviceName: {GPU}}}]""",
        ),
        {"job": [3]},
    ),
    "values": (
        f"""
resources: {limits(1)}
podAnnotations: {{example.com/gpu-metrics: "1"}}
tolerations: {{}}
data: {{resources: {{{GPU}: 2}}}}
workerResources: {limits(3)}
spare: {{enabled: false, resources: {limits(9)}}}""",
        {"resources": [1], "data": [2], "workerResources": [3]},
    ),
    "no device, and nothing else to judge": (made("Model", "{resources: {limits: {cpu: 2}}}"), {"job": [0]}),
}


@pytest.mark.parametrize(("text", "expected"), JUDGED.values(), ids=JUDGED)
def test_a_request_outside_a_template_is_judged_and_the_assumption_said(text, expected):
    pods = read(text)
    assert {pod.name: gpus_of(pod) for pod in pods} == expected
    assert [[note.code for note in pod.notes] for pod in pods] == [["pod-assumed"]] * len(pods)
    assert pods[0].unjudged == ()


def test_a_device_that_is_only_requested_is_judged_with_a_warning():
    (pod,) = read(made("TrainJob", f"{{trainer: {{resourcesPerNode: {{requests: {{{GPU}: 4}}}}}}}}"))
    assert gpus_of(pod) == [4] and [note.code for note in pod.notes if note.is_warning] == ["limit-assumed"]


def test_a_virtual_machines_dedicated_cpus_are_asked_for():
    domain = (
        "{cpu: {sockets: 2, cores: 4, dedicatedCpuPlacement: true}, memory: {guest: 1Gi},"
        f" devices: {{gpus: [{{deviceName: {GPU}}}]}}}}"
    )
    (container,) = read(made("VirtualMachine", f"{{template: {{spec: {{domain: {domain}}}}}}}"))[0].containers
    assert container.requests == container.limits == {GPU: 1, "cpu": 8, "memory": 1 << 30}


def test_the_nearest_selector_and_tolerations_apply():
    spec = f"""
  nodeSelector: {{pool: any}}
  tolerations: [{{key: gpu, operator: Exists}}]
  templates: [{{name: a, nodeSelector: {{pool: big}}, container: {{resources: {limits(1)}}}}}]"""
    choice = read(made("Workflow", spec))[0].choice
    assert choice.selector == (("pool", "big"),) and [each.key for each in choice.tolerations] == ["gpu"]


NOT_JUDGED = {
    "a parameter": (made("Workflow", "{container: {resources: " + limits('"{{inputs.n}}"') + "}}"), "unrendered"),
    "a patch": (made("Workflow", f"""{{podSpecPatch: '{{"limits": {{"{GPU}": "1"}}}}'}}"""), "inside a text"),
    "a bare count": ("models: [{name: a, requestGPU: 1}]", "models[0].requestGPU asks for GPUs without naming"),
    "a short name": (made("Model", "{resources: {limits: {cpu: 1, gpu: 1}}}"), "without naming their resource"),
    "a nested count": ("gpu: {enabled: true, number: 1}", "without naming their resource"),
    "an unknown form": (made("Model", f"{{hardware: {limits(1)}}}"), "in a form that dpctl cannot read"),
    "a named count": (made("Model", f"{{needs: [{{name: {GPU}, count: 1}}]}}"), "in a form that dpctl cannot read"),
    "a short device name": (made("VirtualMachine", "{gpus: [{deviceName: big}]}"), "should be a resource such as"),
    "unequal amounts": (
        made("Model", f"{{resources: {{requests: {{{GPU}: 1}}, limits: {{{GPU}: 2}}}}}}"),
        "differs from its limit",
    ),
    "a wrong indentation": (made("Job", f"{{resources: {limits(1)}}}"), "outside any container"),
}


@pytest.mark.parametrize(("text", "words"), NOT_JUDGED.values(), ids=NOT_JUDGED)
def test_a_request_that_cannot_be_read_is_an_error_alone_or_beside_a_pod(text, words):
    with pytest.raises(Unreadable) as caught:
        read(text)
    assert words in caught.value.cause
    (pod,) = read(f"{text}\n---\n{POD}")
    assert (pod.name, pod.unjudged_errors, len(pod.unjudged)) == ("web", (caught.value,), 1)


NO_REQUESTS = {
    "claim": made("ResourceClaim", "{devices: {requests: [{exactly: {capacity: {requests: {memory: 4Gi}}}}]}}"),
    "volume": made("PersistentVolumeClaim", "{resources: {requests: {storage: 1Gi}}}"),
    "quota": made("ResourceQuota", f"{{hard: {{requests.{GPU}: 4}}}}"),
    "limit range": made("LimitRange", f"{{limits: [{{max: {{{GPU}: 4}}}}]}}"),
    "node pool": made("NodePool", limits(64)),
    "pod group": made("PodGroup", f"{{minResources: {{{GPU}: 8}}}}"),
    "config map": f"kind: ConfigMap\ndata: {{a: 'limits: {{{GPU}: 1}}'}}",
    "selector": made("Probe", f"{{nodeSelector: {{{GPU}.count: '8'}}}}"),
    "ray's own count": made("RayCluster", "{headGroupSpec: {rayStartParams: {num-gpus: '1'}}}"),
    "zero": f"gpus: 0\nresources: {limits(0)}",
}


@pytest.mark.parametrize("text", NO_REQUESTS.values(), ids=NO_REQUESTS)
def test_what_asks_for_no_device_changes_nothing(text):
    pods = read(f"{text}\n---\n{POD}")
    assert [replace(each, scheduling=each.scheduling._replace(defined=frozenset())) for each in pods] == read(POD)


def test_a_block_without_devices_does_not_fail_the_files_pods():
    (pod,) = read(made("Database", "{resources: {limits: {memory: $SIZE}}}") + f"---\n{POD}")
    assert pod.unjudged == () and [note.code for note in pod.notes] == ["passed-over"]
