"""What the join knows of the source."""

from collections.abc import Mapping

from dpctl.capture import SourceKey

# By the UUID of a MIG instance, the PCI address of its GPU.
MIG_PLACES: SourceKey[Mapping[str, str]] = SourceKey("mig-places")
