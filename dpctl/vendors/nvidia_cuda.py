"""Which CUDA a driver has, against that which an image asks for."""

import re
from collections.abc import Mapping
from typing import NamedTuple

# By the first driver that has it.
_CUDA = {
    450: "11.0",
    460: "11.2",
    470: "11.4",
    510: "11.6",
    515: "11.7",
    520: "11.8",
    525: "12.0",
    530: "12.1",
    535: "12.2",
}
_CUDA |= {
    545: "12.3",
    550: "12.4",
    555: "12.5",
    560: "12.6",
    565: "12.7",
    570: "12.8",
    575: "12.9",
    580: "13.0",
    590: "13.1",
}


class Unmet(NamedTuple):
    needed: str
    given: str
    # Whether the image names this driver among those that its compatibility libraries work with.
    may_bridge: bool


def unmet_requirement(variables: Mapping[str, str], driver: str) -> Unmet | None:
    """Only a newer major version counts, as a newer minor one mostly works."""
    text = variables.get("NVIDIA_REQUIRE_CUDA", "")
    needed, branch = re.search(r"cuda>=(([0-9]{1,3})\.[0-9]{1,3})", text), re.match(r"[0-9]{3}", driver)
    if not (needed and branch) or variables.get("NVIDIA_DISABLE_REQUIRE", "").lower() in ("1", "t", "true"):
        return None
    given = _CUDA.get(int(branch[0]))
    if given is None or int(needed[2]) <= int(given.partition(".")[0]):
        return None
    return Unmet(needed[1], given, may_bridge=f"driver>={branch[0]}," in text)
