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
from dpctl.text.mapping import load_mapping


def _read_host_paths(files: Files, capture: Capture) -> HostPaths:
    from dpctl.subjects.cdi.read import read_host_paths

    grants = live_grants(capture)
    device_ids = [device_id for grant in grants for device_id in grant.device_ids]
    return read_host_paths(files, [grant.response for grant in grants], device_ids)


def _read_specs(files: Files, capture: Capture) -> CdiSpecs:
    from dpctl.subjects.cdi.read import read_cdi

    return read_cdi(files, [grant.response for grant in live_grants(capture)])


def _redact_specs(record: FileRecord, _: Aliases) -> FileRecord:
    """A spec's edits hold the values of variables too."""
    specs = record.contents.items()
    return replace(
        record, contents={p: _public_spec(data, p) if isinstance(data, bytes) else data for p, data in specs}
    )


def _public_spec(spec: bytes, path: str) -> bytes:
    from dpctl.subjects.cdi.spec import public_fields

    try:
        return json.dumps(public_fields(load_mapping(spec, path))).encode()
    except DpctlError:
        return b""


HOST_PATHS = from_files("host-paths", _read_host_paths, after=FOR_GRANTS, redact=public)
CDI_SPECS = from_files("cdi", _read_specs, after=FOR_GRANTS, redact=_redact_specs)
