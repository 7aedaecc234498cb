from typing import Annotated

import typer

from dpctl.cli.metrics_command import check_textfile
from dpctl.cli.options import ExpectOption, IgnoreOption, Invocation, expectations, ignored_codes, seconds
from dpctl.errors import InvalidRequest
from dpctl.fleet.daemonset import DEFAULT_NAMESPACE, Rollout, daemon_set, parse_labels
from dpctl.model.distributions import BY_NAME
from dpctl.render.output import Format, Output

_NEEDING_MOUNTS = [name for name, distribution in BY_NAME.items() if distribution.mounts]


def manifest(
    invocation: Invocation,
    image: Annotated[str, typer.Option("--image", metavar="IMAGE", help="The image from `make dist`, in a registry.")],
    namespace: Annotated[
        str,
        typer.Option(
            "--namespace", "-n", metavar="NAME", envvar="DPCTL_DAEMONSET_NAMESPACE", help="It must allow host paths."
        ),
    ] = DEFAULT_NAMESPACE,
    node_selector: Annotated[
        list[str] | None,
        typer.Option("--node-selector", "-l", metavar="KEY=VALUE", help="Run only on nodes with this label."),
    ] = None,
    distribution: Annotated[
        str | None,
        typer.Option(metavar="NAME", help=f"Mount its own folders too. Needed for {', '.join(_NEEDING_MOUNTS)}."),
    ] = None,
    minimal: Annotated[
        bool, typer.Option("--minimal", help="Leave out the kubelet's root, /dev, /etc, /usr, processes and the log.")
    ] = False,
    selinux: Annotated[
        bool, typer.Option("--selinux", help="For nodes that enforce SELinux. openshift implies it.")
    ] = False,
    kernel_log: Annotated[
        bool | None,
        typer.Option(
            "--kernel-log/--no-kernel-log",
            help="CAP_SYSLOG, to find device faults in the kernel log. Default: yes, unless --minimal.",
            show_default=False,
        ),
    ] = None,
    critical: Annotated[
        bool, typer.Option("--critical", help="Also run on a node under disk or PID pressure. It can preempt a job.")
    ] = False,
    deep: Annotated[
        bool,
        typer.Option("--deep", help="Add the capabilities to look into containers and processes."),
    ] = False,
    mount: Annotated[
        list[str] | None, typer.Option(metavar="PATH", help="Another host path to mount read-only; repeatable.")
    ] = None,
    textfile: Annotated[
        str | None, typer.Option(metavar="PATH", help="Write metrics to this file on each node, for node_exporter.")
    ] = None,
    every: Annotated[
        float | None, typer.Option(metavar="TIME", parser=seconds, help="The interval of --textfile. Default: 30s.")
    ] = None,
    ignore: IgnoreOption = None,
    expect: ExpectOption = None,
) -> None:
    """Print a DaemonSet that puts dpctl on every node.

    --node and --all-nodes work through its pods. Treat the right to exec into one as root on its node, though
    --minimal mounts no Secrets.

    \b
    Examples:
      dpctl manifest --image IMAGE | kubectl apply -f -
      dpctl manifest --image IMAGE -l nvidia.com/gpu.present=true
    """
    if invocation.output.format in (Format.WIDE, Format.NAME):
        raise InvalidRequest("a manifest is YAML or JSON", "Leave out -o, or give -o json.")
    check_textfile(textfile, every)
    if (ignore or expect) and not textfile:
        raise InvalidRequest("--ignore and --expect are for the pods' metrics", "Add --textfile PATH.")
    judging = [f"--ignore={each}" for each in ignored_codes(ignore or ())]
    judging += [f"--expect={name}={count}" for name, count in expectations(expect or ()).items()]
    if distribution is not None and distribution.lower() not in BY_NAME:
        raise InvalidRequest(f"dpctl knows no distribution {distribution!r}", f"It knows {', '.join(BY_NAME)}.")
    rollout = Rollout(
        distribution=BY_NAME[distribution.lower()] if distribution else None,
        image=image,
        namespace=namespace,
        node_labels=parse_labels(node_selector or ()),
        minimal=minimal,
        selinux=selinux or (distribution or "").lower() == "openshift",
        kernel_log=not minimal if kernel_log is None else kernel_log,
        critical=critical,
        deep=deep,
        more_paths=mount or (),
        textfile=textfile,
        every=every or Rollout.every,
        metrics_options=judging,
    )
    output = invocation.output if invocation.output.structured else Output(Format.YAML)
    output.show_document(daemon_set(rollout, invocation.settings))
