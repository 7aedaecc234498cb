"""The codes of `allocate`."""

from dpctl.judge.entry import ERROR, INFO, WARNING
from dpctl.model.findings import Explanation

CODES = (
    Explanation(
        "topology-rejected",
        WARNING,
        "Under the node's topology policy, the kubelet would reject this request. The trial uses the nearest fit.",
        "`dpctl fit` says why, and what would fit.",
    ),
    Explanation(
        "preference-invalid",
        INFO,
        "The plugin's preference does not fit what it was offered. The kubelet would correct it too.",
        "Report it to the plugin's makers.",
    ),
    Explanation(
        "pre-start-skipped",
        INFO,
        "PreStartContainer was not called, as you or the plugin did not ask for it.",
        "Add --pre-start if the plugin asks for the call and the device may be reset.",
    ),
    Explanation(
        "host-path-missing",
        ERROR,
        "The response, or a CDI spec that it names, has a path that the host lacks.",
        "Check where the plugin expects the driver. After an upgrade of the driver, generate the CDI spec again.",
    ),
    Explanation(
        "not-a-device",
        ERROR,
        "A path that is given as a device is a plain file or folder, so the container would fail to start.",
        "Remove it and reload the driver, or have the plugin pass it as a mount.",
    ),
    Explanation(
        "bad-permissions",
        ERROR,
        "A device's permissions in the response are not a choice of r, w and m.",
        "Correct the plugin or its configuration.",
    ),
    Explanation(
        "cdi-unresolved",
        ERROR,
        "The response names a CDI device that is malformed, that no spec defines, or that the runtime ignores.",
        "Generate the vendor's CDI spec again, and remove an outdated one.",
    ),
    Explanation(
        "cdi-outdated",
        ERROR,
        "A CDI spec states other numbers for a device file than the host's file has, and a container gets the spec's.",
        "Generate the spec again.",
    ),
    Explanation(
        "cdi-unsupported",
        WARNING,
        "The response has CDI names, which kubelets before 1.29 do not pass on by default.",
        "Have the plugin use CDI annotations.",
    ),
    Explanation(
        "container-path-clash",
        WARNING,
        "Two mounts or devices have one path in the container, and only one of them is kept.",
        "Correct the plugin, or request the two resources in separate containers.",
    ),
    Explanation(
        "env-clash",
        WARNING,
        "Two resources set one variable differently, and the kubelet keeps either.",
        "Request them in separate containers.",
    ),
    Explanation(
        "annotation-clash",
        WARNING,
        "Two resources set one annotation differently, and the kubelet keeps either.",
        "Request them in separate containers.",
    ),
    Explanation(
        "env-overridden",
        WARNING,
        "The container sets a variable that replaces the plugin's.",
        "Remove it from the pod, or the container may use other devices than it was given.",
    ),
    Explanation(
        "mount-overridden",
        WARNING,
        "The container has a volume where a plugin puts a mount or a device.",
        "Mount the volume elsewhere.",
    ),
)
