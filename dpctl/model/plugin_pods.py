"""The pods that plugins run in."""

from dpctl.model.devices import Holder
from dpctl.model.frozen import frozen
from dpctl.model.wording import MOST_ALIKE


@frozen
class PluginContainer:
    """One that serves a plugin's socket, mounts the plugin directory, or is named like a known plugin's."""

    pod_uid: str
    name: str
    # The paths of those that its processes listen on.
    sockets: tuple[str, ...] = ()
    # The name of its row in PLUGIN_NAMES.
    known_as: str | None = None
    # None if the node's processes cannot be seen.
    is_running: bool | None = None
    restarts: int = 0
    # The last lines of its log that tell of trouble, or else just the last.
    lines: tuple[str, ...] = ()
    # Whether they are from the run before its latest.
    lines_are_older: bool = False

    @property
    def last_lines(self) -> tuple[str, ...]:
        return self.lines[-MOST_ALIKE:]


@frozen
class Listener:
    """A process that listens on a socket of this name in the plugin directory, or did when it made it."""

    socket_name: str
    pid: int
    process: str
    pod_uid: str | None = None


@frozen
class PluginPods:
    """Snapshots save these by their fields."""

    containers: tuple[PluginContainer, ...] = ()
    # Only for the names that several processes listen on.
    rivals: tuple[Listener, ...] = ()
    # The other containers of plugins, drivers and operators, while one of their pods is held up.
    helpers: tuple[PluginContainer, ...] = ()

    def lines_of(self, pod_uid: str, name: str) -> tuple[str, ...]:
        own = (each for each in (*self.containers, *self.helpers) if (each.pod_uid, each.name) == (pod_uid, name))
        return next((each.last_lines for each in own), ())


@frozen
class PluginPod:
    holder: Holder
    container: PluginContainer

    @property
    def sockets(self) -> tuple[str, ...]:
        return self.container.sockets

    @property
    def is_crashing(self) -> bool:
        return self.container.is_running is False and self.container.restarts > 0

    @property
    def status(self) -> str:
        """Completes a sentence about the pod."""
        count = self.container.restarts
        restarts = {0: "no restart", 1: "1 restart"}.get(count, f"{count} restarts")
        if self.container.is_running is None:
            return f"has had {restarts}"
        running = "is running" if self.container.is_running else "is not running"
        return f"{running}, after {restarts}" if count else running

    @property
    def log_command(self) -> str:
        previous = " --previous" if self.container.lines_are_older else ""
        return f"kubectl logs -n {self.holder.namespace} {self.holder.pod} -c {self.container.name}{previous}"
