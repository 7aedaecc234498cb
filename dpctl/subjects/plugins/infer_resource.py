"""Infers which resource a socket serves. A classic socket cannot be asked, and a wrong guess is worse than none."""

import posixpath
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace

from dpctl.model.devices import ListedDevice
from dpctl.model.frozen import frozen
from dpctl.model.plugins import Plugin, PluginState
from dpctl.safety.recognise import resources_named_by

BY_HINT = "hint"
_FILLER = {"sock", "socket", "device", "devices", "plugin", "deviceplugin", "dp", "k8s"}


@frozen
class Clues:
    # The device IDs of each resource that the kubelet has heard of.
    known: Mapping[str, Collection[str]]
    # The resources that certainly have a connected plugin.
    live: Collection[str]
    # Those that the checkpoint calls healthy and the kubelet does not count: most likely their plugin has died.
    lapsed: Collection[str]
    listings: Mapping[str, Sequence[ListedDevice]]
    hints: Mapping[str, str]


class _Others:
    """All of the sockets, as far as they have been named."""

    def __init__(self, plugins: Sequence[Plugin], clues: Clues) -> None:
        connected = [plugin for plugin in plugins if may_be_connected(plugin)]
        claimed = {plugin.resource for plugin in connected}
        self.plugins = plugins
        # By resource, the words of its short name and of its whole one.
        self.words = {name: (_words(name.partition("/")[2]), _words(name)) for name in clues.known}
        # The resources that no socket is known to serve, and how many sockets could.
        self.unclaimed = [name for name in clues.known if name not in claimed]
        self.nameless = sum(plugin.resource is None for plugin in connected)


def name_plugins(plugins: Sequence[Plugin], clues: Clues) -> tuple[Plugin, ...]:
    """Tries each method on all sockets before the next, weaker one."""
    methods: list[tuple[str, Callable[[Plugin, _Others, Clues], Collection[str]]]] = [
        ("GetInfo", _by_info),
        ("family", _by_family_among_known),
        ("socket name", _by_socket_name),
        ("device IDs", _by_device_ids),
        ("elimination", _by_elimination),
        ("device IDs", _as_second_socket),
        (BY_HINT, _by_hint),
        ("family", _by_family),
    ]
    for how, method in methods:
        others = _Others(plugins, clues)
        found = [method(p, others, clues) if p.resource is None and p.serves_devices else () for p in plugins]
        plugins = [
            replace(plugin, resource=next(iter(names)), inferred_from=how) if len(names) == 1 else plugin
            for plugin, names in zip(plugins, found, strict=True)
        ]
    return tuple(plugins)


def may_be_connected(plugin: Plugin) -> bool:
    return plugin.serves_devices and plugin.state is not PluginState.STALE and plugin.registered is not False


def _by_info(plugin: Plugin, others: _Others, clues: Clues) -> list[str]:
    return [plugin.info.name] if plugin.info and plugin.info.name else []


def _by_family_among_known(plugin: Plugin, others: _Others, clues: Clues) -> list[str]:
    return [name for name in resources_named_by(plugin.socket) if name in clues.known and _fits(plugin, name, clues)]


def _by_family(plugin: Plugin, others: _Others, clues: Clues) -> list[str]:
    return [name for name in resources_named_by(plugin.socket) if _fits(plugin, name, clues)]


def _by_socket_name(plugin: Plugin, others: _Others, clues: Clues) -> list[str]:
    """The socket's name must spell the resource's whole short name, and nothing foreign."""
    words = {word for word in _words(posixpath.basename(plugin.socket)) if not re.fullmatch(r"[0-9]{9,}", word)}
    scores = {}
    telling = words - _FILLER - {"kubevirt"}
    for resource, (short, whole) in others.words.items():
        if short and short <= words and telling <= whole and _fits(plugin, resource, clues):
            scores[resource] = len(words & whole)
    return [resource for resource, score in scores.items() if score == max(scores.values())]


def _by_device_ids(plugin: Plugin, others: _Others, clues: Clues) -> list[str]:
    listed = {device.id for device in clues.listings.get(plugin.socket, ())}
    overlapping = [name for name in others.unclaimed if not listed.isdisjoint(clues.known[name])]
    if len(overlapping) <= 1:
        return overlapping
    # Several plugins number their devices from 0.
    return [name for name in overlapping if listed == set(clues.known[name])]


def _by_elimination(plugin: Plugin, others: _Others, clues: Clues) -> list[str]:
    if not may_be_connected(plugin) or others.nameless > 1:
        return []
    left = others.unclaimed
    names = [name for name in left if name in clues.live]
    if not names and has_registered_something(plugin):
        names = [name for name in left if may_have_a_nameless_socket(name, others.plugins, clues.lapsed)]
    return names if all(_fits(plugin, name, clues) for name in names) else []


def has_registered_something(plugin: Plugin) -> bool:
    """A plugin that has sent no list is connected too, but has no resource in the checkpoint."""
    return bool(plugin.registered) and plugin.heard and not resources_named_by(plugin.socket)


def may_have_a_nameless_socket(resource: str, plugins: Sequence[Plugin], lapsed: Collection[str]) -> bool:
    """A resource that is only in the checkpoint may be a dead plugin's, and a nameless socket a newcomer's."""
    return resource not in lapsed and all(plugin.resource != resource for plugin in plugins)


def _as_second_socket(plugin: Plugin, others: _Others, clues: Clues) -> list[str]:
    """During a rolling update, old and new serve one resource."""
    listed = {device.id for device in clues.listings.get(plugin.socket, ())}
    if not plugin.registered or others.unclaimed:
        return []
    return [name for name, ids in clues.known.items() if ids and listed.issuperset(ids)]


def _by_hint(plugin: Plugin, others: _Others, clues: Clues) -> list[str]:
    return [clues.hints[plugin.socket]] if plugin.socket in clues.hints else []


def _fits(plugin: Plugin, resource: str, clues: Clues) -> bool:
    """A connected plugin that lists none of a live resource's devices does not serve it."""
    listing, known = clues.listings.get(plugin.socket), clues.known.get(resource)
    if not (listing and known and may_be_connected(plugin) and resource in clues.live):
        return True
    return any(device.id in known for device in listing)


def _words(name: str) -> set[str]:
    return set(re.findall(r"[a-z0-9]+", name.lower()))
