"""From a container with the host's / mounted, as in `kubectl debug node`."""

from tests.harness.real_node import container, pod
from tests.harness.running import Dpctl, holders

GPU, NIC = "example.com/gpu", "example.com/nic"
COMMANDS = ["list", "plugins", "topology", "checkpoint inspect", f"allocate {GPU} --dry-run"]
# The container's own view of the node's folders is emptied, so that only /run/host can give the answers.
ENTER = """set -e
mkdir -p /run/host; mount --rbind / /run/host; hostname debug-pod
for folder in /var/lib /var/log /sys/devices/system/node /usr/share/doc; do mount -t tmpfs none $folder; done
exec "$@"
"""


def in_container(node, *more_namespaces):
    def wrap(*argv):
        return node.command("unshare", "--mount", "--net", "--uts", *more_namespaces, "sh", "-c", ENTER, "sh", *argv)

    return Dpctl(wrap, ["--host-root", "/run/host"])


def test_the_answers_are_the_same(real):
    real.add_plugin(GPU, {"gpu0": [0], "gpu1": [1]})
    real.spawn_plugin(NIC, "nic0")
    real.submit(pod("train", container("main", {GPU: 1, NIC: 1})))
    inside = in_container(real)
    for command in COMMANDS:
        assert inside.json(*command.split()) == real.dpctl.json(*command.split()), command

    def opening(dpctl):
        return [line.split(None, 1)[1] for line in dpctl("watch", "--for", "1ms").stdout.splitlines()]

    assert opening(inside) == opening(real.dpctl) and len(opening(inside)) == 4


def test_without_the_pid_namespace_processes_are_unknown(newest):
    newest.spawn_plugin(NIC, "nic0")
    newest.submit(pod("train", container("main", {NIC: 1})))
    inside = in_container(newest, "--pid", "--fork", "--mount-proc")
    (plugin,) = inside.json("plugins")["plugins"]
    assert (plugin["resource"], plugin["state"], plugin["pid"], plugin["registered"]) == (NIC, "ready", None, None)
    assert holders(inside.json("list")) == {"nic0": ["train-node1/main"]}
    assert inside.json("list")["devices"] == newest.dpctl.json("list")["devices"]


def test_without_the_right_to_enter_namespaces_registration_is_still_known(newest):
    newest.add_plugin(GPU, {"gpu0": [0]})
    inside = in_container(newest)
    limited = Dpctl(lambda *argv: [*inside.argv()[:-3], "setpriv", "--bounding-set=-sys_admin,-sys_ptrace", *argv])
    (plugin,) = limited.json("--host-root", "/run/host", "plugins")["plugins"]
    assert plugin["registered"] is True
