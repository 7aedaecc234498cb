"""The checks of what a plugin says when it registers."""

from dpctl.conform.connection import LOCALHOST, PluginConnection
from dpctl.conform.outcome import Outcome, failed, passed, skipped, warned
from dpctl.conform.rig import NO_DIAL, Rig
from dpctl.errors import CallFailed, DpctlError
from dpctl.model.plugins import PluginOptions

_NEVER_ADVERTISED = "The resource never appears on the node."
_SERVE_FIRST = "Start serving, wait until the socket takes connections, and only then register."
# A server that is started just before Register may need a moment.
_LATE = 1.0


def never_registered(rig: Rig) -> Outcome:
    seen = f"it {rig.ending} without registering" if rig.ending else f"it did not register within {rig.wait:g}s"
    sockets = [socket.name for socket in rig.place.sockets(rig.place.plugin_dir)]
    seen += f", although it made {', '.join(sockets)}" if sockets else ""
    fix = f"Call Register on {rig.place.theirs(rig.place.kubelet_socket)}, and retry until it answers."
    fix += "" if rig.ending else " If it is only slow, raise --wait."
    if rig.ending and rig.command and not rig.command.all_ended.is_set():
        seen, fix = f"{seen}, and left a child behind", "Keep it in the foreground: a container ends with its command."
    return failed(seen, _NEVER_ADVERTISED, fix)


def check_registers(rig: Rig, link: PluginConnection) -> Outcome:
    refusal = link.refusal or ""
    if link.resource is None and not link.watched:
        return never_registered(rig)
    answer = f"It answers '{refusal}', and the resource never appears."
    if NO_DIAL in refusal:
        endpoint = "GetInfo must name the full path, or none" if link.watched else "The endpoint is just the file name"
        fix = f"{_SERVE_FIRST} {endpoint}."
        return failed(
            f"nothing served {link.shown_as} while it registered", f"From 1.25: {answer[0].lower()}{answer[1:]}", fix
        )
    if refusal and "device plugin options" not in refusal:
        fix = (
            "Register a name such as vendor.com/device, outside kubernetes.io."
            if "ResourceName" in refusal
            else "Register for the version v1beta1."
        )
        if link.watched and "validation" not in refusal:
            fix = "Answer GetInfo within 1s with the type DevicePlugin, and serve NotifyRegistrationStatus."
        return failed(f"its registration failed: {refusal.rpartition('err: ')[2]}", answer, fix)
    if not link.served_in_time:
        effect = "From 1.25 it dials the plugin before it answers Register, so each waits for the other."
        return failed(f"it served {link.shown_as} only after its Register had timed out", effect, _SERVE_FIRST)
    if twice := registered_twice(rig, link.resource):
        return twice
    if link.lateness > _LATE:
        seen = f"it began to serve {link.lateness:.1f}s after it registered"
        return warned(seen, "It gives up if that takes 10s.", _SERVE_FIRST)
    return passed(f"{link.socket.name}, through {'the plugin watcher' if link.watched else 'Register'}")


def registered_twice(rig: Rig, resource: str | None) -> Outcome | None:
    """The failure, if it has done so since this was last asked."""
    socket = rig.registered_twice.pop(resource, None)
    if socket is None:
        return None
    return failed(
        f"it registered again on {socket.name} while the kubelet's stream there was still open",
        "From 1.37 it refuses that with 'device plugin already connected', and keeps to the old connection.",
        "Register once for each kubelet. To register again, first stop the old server, or use a new socket name.",
    )


async def check_options(link: PluginConnection) -> Outcome:
    answer = link.answers[link.authority]
    if isinstance(answer, DpctlError):
        effect = "From 1.25 it refuses the registration with 'failed to get device plugin options', or waits for ever."
        return failed(answer.cause, effect, "Implement GetDevicePluginOptions; an empty answer will do.")
    if link.stated not in (None, answer):
        seen = f"Register says {_words(link.stated)}, and GetDevicePluginOptions says {_words(answer)}"
        effect = "Up to 1.24 it goes by Register, and from 1.25 by the call, so an upgrade changes what is called."
        return failed(seen, effect, "Send the same options in both.")
    return passed(_words(answer))


async def check_authority(link: PluginConnection) -> Outcome:
    ours = link.answers[LOCALHOST]
    by_path = link.answers.get(link.shown_as) or await link.ask_options(link.shown_as)
    if isinstance(ours, DpctlError) and isinstance(by_path, PluginOptions):
        effect = "From 1.26 it sends that, so it refuses the registration with 'failed to get device plugin options'."
        return failed(f"it does not answer to :authority localhost: {ours.cause}", effect, "Accept any :authority.")
    if isinstance(ours, PluginOptions) and isinstance(by_path, DpctlError):
        effect = "Up to 1.25 it sends that, and cannot talk to the plugin at all."
        fix = "Have the HTTP/2 server accept any :authority, or require kubelet 1.26."
        return warned(f"it does not answer to its socket's path as :authority: {by_path.cause}", effect, fix)
    if not isinstance(ours, PluginOptions | CallFailed):
        return skipped("it does not answer GetDevicePluginOptions")
    return passed("localhost and the socket's path")


def _words(options: PluginOptions | None) -> str:
    flags = {
        "pre-start": options and options.pre_start_required,
        "preferred-allocation": options and options.preferred_allocation_available,
    }
    return " and ".join(name for name, on in flags.items() if on) or "no options"
