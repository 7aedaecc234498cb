"""How each request of a pod's claims fares on one node."""

from dpctl.model.devices import Holder
from dpctl.model.frozen import frozen


@frozen
class DevicesLeft:
    """How many devices are left after each test."""

    published: int
    of_class: int
    selected: int
    untainted: int
    # Not held, and with enough capacity and counters left.
    free: int


@frozen
class RequestFit:
    claim: str
    request: str
    device_class: str | None
    # None for all that match.
    count: int | None
    # None if the claim is allocated already.
    funnel: DevicesLeft | None
    has_selector: bool = False
    # What the counts do not tell: the taints, a selector's error, a constraint.
    details: tuple[str, ...] = ()
    # The pods that hold what it could otherwise have. Each `container` is empty.
    in_the_way: tuple[Holder, ...] = ()
    # DRIVER/POOL/DEVICE: its allocation, or one that the scheduler could make.
    devices: tuple[str, ...] = ()
    # The same, for every free device that would serve it.
    candidates: tuple[str, ...] = ()

    @property
    def is_short(self) -> bool:
        """Whether it would fail even as the pod's only request."""
        if self.funnel is None:
            return False
        if self.count is None:
            return self.funnel.free < max(self.funnel.selected, 1)
        return self.funnel.free < self.count

    @property
    def summary(self) -> str:
        if (funnel := self.funnel) is None:
            return "allocated already"
        stages = [f"{funnel.published} published", f"{funnel.of_class} of the class"]
        if self.has_selector:
            stages.append(f"{funnel.selected} {'matches' if funnel.selected == 1 else 'match'} the selector")
        stages += [f"{funnel.untainted} untainted", f"{funnel.free} free"]
        if self.count is not None:
            return f"{', '.join(stages)}; {self.count} needed"
        return f"{', '.join(stages)}; {f'all {funnel.selected}' if funnel.selected else 'at least 1'} needed"
