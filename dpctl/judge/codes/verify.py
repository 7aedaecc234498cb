"""The codes of `checkpoint verify`: its problems, and then the checks that it can skip."""

from dpctl.judge.entry import ERROR, INFO, WARNING
from dpctl.model.findings import Explanation

CODES = (
    Explanation(
        "unreadable",
        ERROR,
        "The file is cut, empty or broken.",
        "Restore it from a copy. Failing that, remove it; the finding says what is lost.",
    ),
    Explanation(
        "not-plain-json",
        ERROR,
        "The node's own file has a byte order mark, another encoding or other text, which the kubelet does not take.",
        "Save it as plain UTF-8 JSON.",
    ),
    Explanation(
        "checksum-wrong",
        ERROR,
        "The contents were changed after the kubelet wrote them.",
        "Undo the edit, or sign it with `dpctl checkpoint repair`.",
    ),
    Explanation(
        "other-checksum-wrong",
        WARNING,
        "Of a 1.37 file's two checksums, the one that this kubelet ignores is wrong.",
        "Sign it with `dpctl checkpoint repair`.",
    ),
    Explanation(
        "copies-differ",
        WARNING,
        "A file's data string and its top-level keys say different things.",
        "Make the same edit in both, or undo it.",
    ),
    Explanation(
        "key-unknown",
        WARNING,
        "The file has a key that the kubelet does not know.",
        "Correct its spelling, or remove it.",
    ),
    Explanation(
        "format-unsupported",
        ERROR,
        "This kubelet cannot read the file's format. A feature gate can decide that.",
        "Follow the finding: convert the file, go back to a kubelet that reads it, or drop the pods that need the"
        " newer format.",
    ),
    Explanation(
        "format-outdated",
        WARNING,
        "This kubelet reads the file's older format only with a loss.",
        "Convert it with `dpctl checkpoint repair`.",
    ),
    Explanation(
        "policy-mismatch",
        ERROR,
        "The file was written under another policy than the configured one.",
        "Set the policy back, or drain the node and remove the file.",
    ),
    Explanation(
        "policy-invalid",
        ERROR,
        "The file's policy is none that exists.",
        "Correct it by hand, or drain the node and remove the file.",
    ),
    Explanation(
        "cpus-changed",
        ERROR,
        "The file's CPUs are not those that are online.",
        "Bring the CPUs back, or correct the shared pool. `dpctl checkpoint repair --drop-pod UID` frees a pod's.",
    ),
    Explanation(
        "reserved-cpus",
        ERROR,
        "The reserved CPUs are given to containers, or do not fit the shared pool. As a skipped check, they cannot be"
        " worked out.",
        "Reserve other CPUs, or correct the shared pool. `dpctl checkpoint repair --drop-pod UID` frees a pod's.",
    ),
    Explanation(
        "cpu-overlap",
        ERROR,
        "Some CPUs are both shared and given to a container.",
        "Correct the file by hand, or drain the node and remove it.",
    ),
    Explanation(
        "cpu-pool-empty",
        ERROR,
        "The shared pool is empty although containers have CPUs.",
        "Undo the edit, or give up a pod's CPUs with `dpctl checkpoint repair --drop-pod UID`.",
    ),
    Explanation(
        "cpu-list-invalid",
        ERROR,
        "A list of CPUs does not parse.",
        "Correct it by hand, in the form 0-3,8.",
    ),
    Explanation(
        "cpu-held-twice",
        WARNING,
        "Two pods have some of the same CPUs.",
        "Drop one with `dpctl checkpoint repair --drop-pod UID`.",
    ),
    Explanation(
        "memory-changed",
        ERROR,
        "Totals, huge pages, NUMA nodes or reservations differ from sysfs and the configuration.",
        "Undo that change of the machine or the configuration, or drain the node and remove the file.",
    ),
    Explanation(
        "memory-inconsistent",
        ERROR,
        "The file's sums do not match its entries.",
        "Correct it by hand, or drain the node and remove it.",
    ),
    Explanation(
        "memory-uneven",
        ERROR,
        "Memory that spans NUMA nodes is spread otherwise than a kubelet before 1.32 would spread it afresh.",
        "Even it out with `dpctl checkpoint repair`.",
    ),
    Explanation(
        "response-invalid",
        ERROR,
        "A saved response is not protobuf, so the kubelet drops that entry.",
        "Restore the entry, or drop its pod with `dpctl checkpoint repair --drop-pod UID`.",
    ),
    Explanation(
        "entry-invalid",
        WARNING,
        "An entry is there twice, or lacks its pod, container, resource or devices.",
        "Correct or remove that entry.",
    ),
    Explanation(
        "checksum",
        INFO,
        "The checksum was not checked, as the rule for this format is not known.",
        "Upgrade dpctl.",
    ),
    Explanation(
        "format",
        INFO,
        "The format was not checked in full: the kubelet's version, a feature gate or a key is unknown.",
        "Give --kubelet-version and --kubelet-config.",
    ),
    Explanation(
        "policy",
        INFO,
        "The file's policy was not compared, as the kubelet's configuration is unknown.",
        "Give --kubelet-config.",
    ),
    Explanation(
        "machine",
        INFO,
        "The file was not compared with the node's CPUs and memory, which cannot be seen.",
        "Run it on the node, or on its snapshot.",
    ),
    Explanation(
        "sums",
        INFO,
        "The file did not add up, but the kubelet rewrote it between every two looks.",
        "Ask again when fewer pods are starting.",
    ),
)
