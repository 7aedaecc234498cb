"""What a resource tells the topology manager: the sets of nodes that could serve a demand.

The kubelet tries every set. Here they are worked out only when asked for, so that a large machine stays cheap
wherever the narrow sets decide.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property

from dpctl.admission.masks import Effort, of_width, subsets
from dpctl.model.frozen import frozen


@frozen
class Hints:
    effort: Effort
    # The nodes that its masks range over, and those among them that have any of the resource.
    nodes: int
    hosts: int
    # Whether a mask could serve the demand on the idle machine, and whether it can now.
    fits_idle: Callable[[int], bool]
    fits: Callable[[int], bool]
    # Whether any mask fits.
    possible: bool
    # Given the minimum width, whether a wider mask is preferred too.
    also_preferred: Callable[[int, int], bool] | None = None

    @cached_property
    def minimum_width(self) -> int:
        """On the idle machine, which is why a busy one may have no preferred mask."""
        widths = range(1, self.hosts.bit_count() + 1) if self.fits_idle(self.hosts) else ()
        fitting = (width for width in widths if any(map(self.fits_idle, of_width(self.hosts, width, self.effort))))
        return next(fitting, self.nodes.bit_count())

    @cached_property
    def all(self) -> list[int]:
        return list(filter(self.fits, subsets(self.nodes, self.effort))) if self.possible else []

    def among(self, nodes: int) -> list[int]:
        return self.all if self.nodes & ~nodes == 0 else replace(self, nodes=self.nodes & nodes).all

    @cached_property
    def preferred(self) -> list[int]:
        if not self.possible:
            return []
        width = self.minimum_width
        if self.also_preferred:
            return [mask for mask in self.all if mask.bit_count() == width or self.also_preferred(mask, width)]
        return list(filter(self.fits, of_width(self.hosts, width, self.effort)))

    @cached_property
    def single_nodes(self) -> list[int]:
        """A single node that fits is always preferred."""
        return list(filter(self.fits, of_width(self.nodes, 1, self.effort)))
