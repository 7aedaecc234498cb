"""What stands on the host behind the saved responses of live pods."""

import json
from dataclasses import replace

from dpctl.capture import Capture
from dpctl.errors import DpctlError
from dpctl.files import FileRecord, Files
from dpctl.model.host import CdiSpecs, HostPaths
from dpctl.node.live_grants import FOR_GRANTS, live_grants
from dpctl.reading.aliases import Aliases
from dpctl.reading.source import from_files, public
from dpctl.subjects.cdi.resolver import resolver_of
from dpctl.subjects.nvidia.sources import NVIDIA_HOST
from dpctl.subjects.runtime.sources import RUNTIME_PODS
from dpctl.text.mapping import load_mapping


def _read_host_paths(files: Files, capture: Capture) -> HostPaths:
    from dpctl.subjects.cdi.read import read_host_paths

    grants = live_grants(capture)
    device_ids = [device_id for grant in grants for device_id in grant.device_ids]
    return read_host_paths(files, [grant.response for grant in grants], device_ids)


def _read_specs(files: Files, capture: Capture) -> CdiSpecs:
    from dpctl.subjects.cdi.read import read_cdi

    return read_cdi(files, [grant.response for grant in live_grants(capture)], resolver_of(capture))


def _redact_specs(record: FileRecord, _: Aliases) -> FileRecord:
    """A spec's edits hold the values of variables too."""
    specs = record.contents.items()
    return replace(
        record, contents={p: _public_spec(data, p) if isinstance(data, bytes) else data for p, data in specs}
    )


def _public_spec(spec: bytes, path: str) -> bytes:
    from dpctl.subjects.cdi.spec import has_flawed_edits, public_fields

    try:
        written = load_mapping(spec, path)
    except DpctlError:
        return b""
    # An unknown field keeps it a spec that runtimes ignore.
    return json.dumps(public_fields(written) | ({"redacted": None} if has_flawed_edits(written) else {})).encode()


HOST_PATHS = from_files("host-paths", _read_host_paths, after=FOR_GRANTS, redact=public)
CDI_SPECS = from_files("cdi", _read_specs, after=[*FOR_GRANTS, NVIDIA_HOST, RUNTIME_PODS], redact=_redact_specs)
