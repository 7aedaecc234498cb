"""The codes of `fit`. `allocate -f` and `describe pod` give them too."""

from dpctl.judge.entry import ERROR, INFO, WARNING
from dpctl.model.findings import Explanation

CODES = (
    Explanation(
        "device-in-trouble",
        WARNING,
        "The pod, or the trial's pick, could have a device that `doctor` finds at fault although the kubelet offers"
        " it. `fit` then exits 1.",
        "Cordon the node, and see `dpctl doctor`. If you accept the fault, give its code with --ignore.",
    ),
    Explanation(
        "resource-unknown",
        WARNING,
        "No plugin has registered a resource that the pod asks for.",
        "Check the name against the nearest known one, or see `dpctl doctor` for its plugin.",
    ),
    Explanation(
        "kubelet-stalls",
        WARNING,
        "The kubelet would take from many seconds to days over this pod's topology hints, and admit no other pod"
        " meanwhile.",
        "Do not send the pod here as it is. Try one of the remedies that `fit` prints.",
    ),
    Explanation(
        "general-fit",
        INFO,
        "Only the API server knows other pods' requests, and how many pods the node takes. Without it, `fit` gives"
        " OutOfcpu and the like only where the machine and what is pinned leave no doubt, and `used` in that message"
        " is a lower bound.",
        "Add --api or --node.",
    ),
    Explanation(
        "hidden-devices",
        INFO,
        "The request spans NUMA nodes. An idle unhealthy device, which the kubelet hides, could make it prefer fewer.",
        "Add --direct, where that is safe for the plugin.",
    ),
    Explanation(
        "holders-assumed",
        INFO,
        "These pods were taken to be running, or to have been rejected. Before 1.34 a finished pod can look active.",
        "Add --api or --node, which tells.",
    ),
    Explanation(
        "memory-transient",
        INFO,
        "Init containers of other pods hold memory, which is released as those pods start.",
        "Ask again once they run.",
    ),
    Explanation(
        "preference-not-asked",
        INFO,
        "The plugin has a preference among its devices, which may settle the pick, but was not asked.",
        "Add --direct to `fit`, or leave out --no-call.",
    ),
    Explanation(
        "other-refusal",
        INFO,
        "The pod is rejected, but with another pick of devices the kubelet gives another reason.",
        "Nothing: the verdict stands.",
    ),
    Explanation(
        "reason-uncertain",
        INFO,
        "The pod is rejected, but the kubelet's reason depends on something that cannot be seen.",
        "Nothing: the verdict stands.",
    ),
    Explanation(
        "one-pick",
        WARNING,
        "Under best-effort there were too many picks of devices to follow, so the placement of later containers is an"
        " example.",
        "Judge the containers one at a time, if their placement matters.",
    ),
    Explanation(
        "remedies-incomplete",
        INFO,
        "There were too many cases to try every remedy.",
        "Try a change of your own with --request or --policy.",
    ),
    Explanation(
        "not-pinned",
        INFO,
        "A static CPU or memory policy is on, but the pod is not Guaranteed, and so gets nothing of its own.",
        "Give every container equal requests and limits for cpu and memory, if it should be pinned.",
    ),
    Explanation(
        "field-ignored",
        INFO,
        "This kubelet does not know a field of the pod, such as a sidecar's restart policy or pod-level resources.",
        "Upgrade the kubelet, or do without the field.",
    ),
    Explanation(
        "static-pod",
        INFO,
        "As a static pod it would be rejected: only the API server makes its amount of memory fit for the memory"
        " manager.",
        "Write the amount in Mi.",
    ),
    Explanation(
        "already-here",
        INFO,
        "The pod already runs on this node, so the answer is for a second copy.",
        "See `dpctl describe pod` for the one that runs.",
    ),
    Explanation(
        "judged-alone",
        INFO,
        "A node's verdict on each pod is as if the other pods of the files did not come.",
        "Over several nodes, as with --all-nodes, the last lines say whether they fit together.",
    ),
    Explanation(
        "scheduling-undecided",
        WARNING,
        "Something that the scheduler weighs cannot be judged, such as another scheduler, a volume that has yet to be "
        "made, or a list that was refused.",
        "Follow the finding. `kubectl create --dry-run=server -o json` gives the pod with the API server's additions.",
    ),
    Explanation(
        "would-preempt",
        WARNING,
        "The pod fits only once the scheduler has deleted pods of a lower priority for it.",
        "Lower its priority, or set `preemptionPolicy: Never`, unless that is meant.",
    ),
    Explanation(
        "toleration-assumed",
        INFO,
        "A taint is named after a resource that the pod requests, and on EKS, GKE and AKS the API server adds the "
        "toleration.",
        "Nothing, unless the manifest is for other clusters too.",
    ),
    Explanation(
        "version-assumed",
        WARNING,
        "The kubelet's version is unknown, so the newest that `fit` was checked against is assumed.",
        "Give it with --kubelet-version.",
    ),
    Explanation(
        "version-untested",
        WARNING,
        "The kubelet is older or newer than those that `fit` was checked against.",
        "Take the answer as likely, not as certain.",
    ),
    Explanation(
        "config-unknown",
        WARNING,
        "The kubelet's configuration could not be read, so its topology policy is taken to be none.",
        "Name it with --kubelet-config.",
    ),
    Explanation(
        "policy-decides",
        WARNING,
        "The topology policy is unknown, and one of the others could reject the pod.",
        "Name it with --policy.",
    ),
    Explanation(
        "config-incomplete",
        WARNING,
        "Part of the kubelet's configuration could not be read, so its policies may differ.",
        "Name its file and its drop-ins with --kubelet-config.",
    ),
    Explanation(
        "config-not-applied",
        WARNING,
        "The node's own drop-ins, flags or state override part of the configuration that you named.",
        "Use --policy and --scope to suppose another topology policy.",
    ),
    Explanation(
        "config-changed",
        WARNING,
        "The configuration was written after the kubelet started, so it may run with other settings.",
        "Restart the kubelet when it is safe, or name the earlier file with --kubelet-config.",
    ),
    Explanation(
        "config-refused",
        WARNING,
        "No kubelet would start with the settings that were supposed.",
        "Suppose others.",
    ),
    Explanation(
        "not-modelled",
        WARNING,
        "An option, a feature gate or a field of the pod is left out of the prediction, such as a selector or a host"
        " port.",
        "Add --api or --node for selectors. Otherwise check that part yourself.",
    ),
    Explanation(
        "not-checked",
        WARNING,
        "Something was left out of the answer because it could not be read or cannot be tried.",
        "Follow the finding's next step, which mostly is to run as root on the node.",
    ),
    Explanation(
        "caveat",
        INFO,
        "Something limits the trust in what was read from the node, as `list` would say too.",
        "See `dpctl doctor`.",
    ),
    Explanation(
        "claims-undecided",
        WARNING,
        "The pod's claims got no verdict: there is no API server or no cel-python, a selector is beyond dpctl, the"
        " search is too long, or the answer turns on the order in which the scheduler takes the slices.",
        "Add --api or --node, and install the extra [dra] for selectors.",
    ),
    Explanation(
        "claim-hazard",
        WARNING,
        "The pod may not run as predicted: a device has binding conditions, an allocated one has a NoExecute taint or"
        " is no longer published, or the claim's namespace was assumed.",
        "See `dpctl describe device` for the device that is named.",
    ),
    Explanation(
        "scheduler-fault",
        WARNING,
        "The verdict follows a fault in the scheduler of 1.34.",
        "Upgrade the scheduler, or change the claim.",
    ),
    Explanation(
        "not-judged",
        ERROR,
        "Something in the file asks for devices, and could not be read as a pod or a claim.",
        "Correct the place that is named, or give the pod itself.",
    ),
    Explanation(
        "pod-assumed",
        INFO,
        "The object has no pod template, so a pod was made up from its requests. What its controller adds is not"
        " counted.",
        "Give the pod itself to be sure.",
    ),
    Explanation(
        "limit-assumed",
        WARNING,
        "A device is requested without a limit, and the controller is taken to add one.",
        "Add the limit, which the API server requires.",
    ),
    Explanation(
        "passed-over",
        INFO,
        "A block of resources is in no pod template and names no device, so it is not judged.",
        "Nothing, unless it belongs to the pod.",
    ),
    Explanation(
        "key-repeated",
        WARNING,
        "A key is given more than once with different values. Only the last counts, as with kubectl.",
        "Remove the others.",
    ),
    Explanation(
        "amount-empty",
        WARNING,
        "A resource has no value, so it counts as 0.",
        "Give it an amount, or remove it.",
    ),
    Explanation(
        "amount-not-decimal",
        WARNING,
        "An amount such as 010 or 0x10 is read in another base, as kubectl reads it.",
        "Write it in decimal, without a leading 0.",
    ),
)
