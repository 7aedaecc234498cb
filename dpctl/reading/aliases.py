"""What stands for pods, namespaces, claims and the values of variables in a redacted snapshot."""

import re
from collections.abc import Iterable

from dpctl.model.coverage import REDACTED
from dpctl.model.machine import PCI_ADDRESS
from dpctl.model.ordering import natural
from dpctl.vendors.vendor import UUID

_DEVICE = rf"(?:GPU|MIG|MIG-GPU)-{UUID}(?:/[0-9]+/[0-9]+)?|{PCI_ADDRESS}"
# Where a variable is known to list devices, also a number, a CDI name, a switch or a file.
_VISIBLE = (
    rf"(?:[a-z.-]+/[a-z-]+=)?(?:{_DEVICE}|[0-9]{{1,3}}(?:[:-][0-9]{{1,3}})?|all)"
    r"|none|void||/dev/[a-z/_]+D?[0-9]{1,3}|/var/run/nvidia-container-devices"
)
_PUBLIC_NAMESPACES = ("default", "kube-system")


class Aliases:
    """Numbered in their order, so that tables keep theirs."""

    def __init__(self, node_name: str, pods: Iterable[tuple[str, str]], device_ids: Iterable[str] = ()) -> None:
        """Each pod is a namespace and a name."""
        self._device_ids = set(device_ids)
        self._static_ending = f"-{node_name}"
        self._numbers: dict[str, dict[str, int]] = {"namespace": {}, "pod": {}, "claim": {}}
        self._labels = {
            f"{namespace}/{name}": f"{self.of('namespace', namespace)}/{self.of('pod', name)}"
            for namespace, name in sorted(pods, key=lambda pod: (pod[0], natural(pod[1])))
        }

    def of(self, kind: str, name: str) -> str:
        """`kind` is namespace, pod or claim."""
        if not name or (kind == "namespace" and name in _PUBLIC_NAMESPACES):
            return name
        number = self._numbers[kind].setdefault(name, len(self._numbers[kind]) + 1)
        # That ending tells a static pod.
        ending = self._static_ending if kind == "pod" and name.endswith(self._static_ending) else ""
        return f"{kind}-{number}{ending}"

    def of_variable(self, name: str, value: str) -> str:
        """A value stays if it holds nothing but devices, since findings rest on those."""
        shape = _VISIBLE if "VISIBLE_" in name else _DEVICE
        items = (item.strip() for item in value.split(","))
        return value if all(item in self._device_ids or re.fullmatch(shape, item) for item in items) else REDACTED

    def of_subject(self, subject: str) -> str:
        """A finding's subject, which may be NAMESPACE/POD."""
        return self._labels.get(subject, subject)
