"""What the join knows of the sources that come after it in the order of imports."""

from collections.abc import Mapping

from dpctl.capture import SourceKey
from dpctl.model.ports import Port

# By the address of a physical function.
PORTS: SourceKey[Mapping[str, tuple[Port, ...]]] = SourceKey("ports")
