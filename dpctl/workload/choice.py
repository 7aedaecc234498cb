"""Reads which nodes a pod may go to."""

from dpctl.model.cluster import NodeChoice, Requirement, Toleration
from dpctl.workload.cursor import Cursor


def node_choice(spec: Cursor) -> NodeChoice:
    selector = spec["nodeSelector"]
    required = spec["affinity"]["nodeAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"]
    return NodeChoice(
        tuple((key, selector[key].text()) for key in selector.names()),
        tuple(map(_term, required["nodeSelectorTerms"])) if required else None,
        tuple(Toleration(*(each[key].text() for key in Toleration._fields)) for each in spec["tolerations"]),
    )


def _term(term: Cursor) -> tuple[Requirement, ...]:
    return tuple(
        Requirement(each["key"].text(), each["operator"].text(), tuple(v.text() for v in each["values"]), on_name)
        for key, on_name in (("matchExpressions", False), ("matchFields", True))
        for each in term[key]
    )
