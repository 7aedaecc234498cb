"""Asks the API server again and again, apart from the node, so that a slow kubectl holds up no event."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from typing import NamedTuple

from dpctl.actions.capture import read_sources
from dpctl.actions.watch.poller import Poll
from dpctl.capture import Capture
from dpctl.model.api import ApiKind, ApiObjects, ApiRequest
from dpctl.subjects.api.requests import DRA_DEVICES, has_dra
from dpctl.subjects.api.sources import api_failures, api_objects, api_objects_for

# In seconds. The kubelet tells the API server of its devices no more often.
_INTERVAL = 10


class ApiReport(NamedTuple):
    objects: ApiObjects
    # Whether these are earlier ones, as the latest lists failed.
    is_stale: bool = False


def _asking(capture: Capture) -> ApiRequest:
    """Not the pods: a list that is older than the kubelet's would miss those that have just come."""
    return ApiRequest(frozenset({ApiKind.NODES, *(DRA_DEVICES if has_dra(capture) else ())}))


async def follow_api(latest: Callable[[], tuple[Poll, Capture]], post: Callable[[ApiReport], Awaitable[None]]) -> None:
    """Raises if the first lists fail."""
    known = None
    while True:
        poll, capture = latest()
        seen = await read_sources(poll.live, [api_objects_for(_asking)], capture)
        if not (failures := api_failures(seen)):
            known = api_objects(seen)
        elif known is None:
            raise failures[0]
        else:
            logging.getLogger("dpctl").warning("%s, so what it said before is shown.", failures[0].cause)
        await post(ApiReport(known, bool(failures)))
        await asyncio.sleep(_INTERVAL)
