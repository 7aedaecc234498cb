"""The checks of `conform`."""

from dpctl.judge.entry import ERROR, WARNING
from dpctl.model.findings import Explanation

CODES = (
    Explanation(
        "registers",
        ERROR,
        "The plugin must register in time with a valid version, name and endpoint, and be serving by then. It must"
        " not register again on a socket that is still connected, which kubelet 1.37 refuses.",
        "Start serving first, and register once for each start of the kubelet.",
    ),
    Explanation(
        "options",
        ERROR,
        "The plugin must give the same options in Register and in GetDevicePluginOptions.",
        "Return one value from both.",
    ),
    Explanation(
        "authority",
        ERROR,
        "The plugin must answer to the authority localhost. It is a warning if it does not answer to its socket's"
        " path, which kubelets up to 1.25 send.",
        "Have its server accept any authority.",
    ),
    Explanation(
        "first-list",
        ERROR,
        "The plugin must send a list promptly, under 4 MiB, and keep the stream open.",
        "Send the whole list as soon as ListAndWatch is called, and do not return.",
    ),
    Explanation(
        "devices",
        ERROR,
        "The IDs must be unique and not empty, and each health exactly Healthy or Unhealthy. It is a warning if none"
        " is healthy.",
        "Correct the devices that are named.",
    ),
    Explanation(
        "topology",
        WARNING,
        "The plugin should send no empty or negative topology.",
        "Leave the topology out where a device has no NUMA node.",
    ),
    Explanation(
        "allocate",
        ERROR,
        "Allocate must give one well-formed response for each container, for one device and for several. Host paths"
        " need not exist.",
        "Answer each container's request, in their order.",
    ),
    Explanation(
        "allocate-unknown",
        ERROR,
        "The plugin must survive an unknown ID and an empty request. It is a warning if it accepts the unknown ID.",
        "Check the IDs, and return an error.",
    ),
    Explanation(
        "preferred",
        ERROR,
        "A plugin that advertises a preference must give the right number of IDs, from the offer, with those that"
        " must be included.",
        "Correct GetPreferredAllocation, or stop advertising it.",
    ),
    Explanation(
        "pre-start",
        ERROR,
        "A plugin that asks for PreStartContainer must answer it in time.",
        "Correct the call, or stop asking for it.",
    ),
    Explanation(
        "second-stream",
        ERROR,
        "The plugin must survive the closing of a second stream. It is a warning if it sends that stream no list.",
        "Keep each stream's state apart.",
    ),
    Explanation(
        "health-update",
        ERROR,
        "The plugin must tell the kubelet's stream when the command of --trigger breaks a device. It is a warning if"
        " it does not tell a second stream too. This runs after `reregisters`.",
        "Send every change to every open stream.",
    ),
    Explanation(
        "reregisters",
        ERROR,
        "The plugin must come back after a restart of the kubelet, twice, with the same IDs and one registration each"
        " time. It is a warning if it does so only by exiting.",
        "Watch kubelet.sock, and serve and register anew when it is replaced.",
    ),
    Explanation(
        "shutdown",
        WARNING,
        "The plugin should exit cleanly on SIGTERM, and remove its socket.",
        "Handle the signal.",
    ),
)
