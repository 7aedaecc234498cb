"""The names that stand for pods, namespaces and claims in a redacted snapshot."""

from collections.abc import Iterable

from dpctl.model.ordering import natural

_PUBLIC_NAMESPACES = ("default", "kube-system")


class Aliases:
    """Numbered in their order, so that tables keep theirs."""

    def __init__(self, node_name: str, pods: Iterable[tuple[str, str]]) -> None:
        """Each pod is a namespace and a name."""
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

    def of_subject(self, subject: str) -> str:
        """A finding's subject, which may be NAMESPACE/POD."""
        return self._labels.get(subject, subject)
