"""Prometheus alert rules for the metrics. docs/programs.md explains each."""

from dpctl.render.documents import Json

_NODE = "{{ or $labels.node $labels.instance }}"
_NEXT = f"Run `dpctl doctor --node {_NODE}` for the evidence and the next step."
# A change of any label would restart an alert's timer, so what changes is looked up as the text is made.
_FINDING = _NODE + (
    ": {{ $labels.code }} on "
    "{{ range $index, $each := printf \"dpctl_finding_info{node=%q,code=%q,cause=''}\" $labels.node $labels.code"
    ' | query | sortByLabel "subject" }}{{ if $index }}; {{ end }}{{ with $each.Labels }}{{ or .devices .subject }}'
    "{{ if and .pods (or .devices (ne .pods .subject)) }}, affecting {{ .pods }}{{ end }}{{ end }}{{ end }}"
)
_RARE_ERRORS = "link_downed|local_link_integrity_errors|excessive_buffer_overrun_errors|pcie_nonfatal"


def _root_causes(gravest: str) -> str:
    return f'max without (subject, severity, devices, pods) (dpctl_finding_info{{cause="",gravest="{gravest}"}})'


def alert_rules() -> Json:
    rules = [
        _rule("DpctlNodeError", _root_causes("error"), "2m", "critical", _FINDING, _NEXT),
        _rule("DpctlNodeWarning", _root_causes("warning"), "5m", "warning", _FINDING, _NEXT),
        _rule(
            "DpctlLinkErrors",
            # These are too rare to grow between doctor's two readings.
            f'increase(dpctl_link_errors_total{{counter=~"{_RARE_ERRORS}"}}[1h]) > 0'
            ' or increase(dpctl_link_errors_total{counter="symbol_error"}[1h]) > 120',
            "1m",
            "warning",
            f"{_NODE}: {{{{ $labels.counter }}}} of {{{{ $labels.address }}}} has grown within the last hour",
            "Check that port's cable, or that card's seat, before the link fails.",
        ),
        _rule(
            "DpctlChecksFailing",
            # A node that is known to be sick has its alert already.
            'dpctl_complete == 0 unless on (node) dpctl_finding_info{gravest="error"}',
            "10m",
            "warning",
            f"{_NODE}: some of dpctl's checks are denied or fail, so a fault may raise no alert",
            f"dpctl_check_skipped has them, with those left out by choice. {_NEXT}",
        ),
        _rule(
            "DpctlNodeUnreadable",
            "dpctl_up == 0",
            "5m",
            "warning",
            f"{_NODE}: dpctl cannot read the node, so its faults raise no alert",
            "The log of `dpctl metrics` on that node says why.",
        ),
        _rule(
            "DpctlMetricsStale",
            "time() - dpctl_last_success_timestamp_seconds > 600",
            "1m",
            "warning",
            f"{_NODE}: dpctl's metrics are {{{{ $value | humanizeDuration }}}} old, so new faults raise no alert",
            "See whether `dpctl metrics` still runs on that node.",
        ),
    ]
    return {"groups": [{"name": "dpctl", "rules": rules}]}


def _rule(name: str, expression: str, lasting: str, severity: str, summary: str, description: str) -> Json:
    annotations = {"summary": summary, "description": description}
    return {
        "alert": name,
        "expr": expression,
        "for": lasting,
        "labels": {"severity": severity},
        "annotations": annotations,
    }
