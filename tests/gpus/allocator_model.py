"""Run as a script, so that the fake driver is loaded into no process of pytest's."""

import os
from pathlib import Path

from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from tachograph.common.errors import TachoError
from tachograph.common.units import GIB
from tachograph.gpus import shares
from tachograph.gpus.grant import Request
from tachograph.gpus.ledger import Booking
from tachograph.gpus.listing import listing
from tests.rigs import nvml

SIZES = {nvml.uuid(index): size * GIB for index, size in enumerate((80, 80, 40, 24))}
UUIDS = list(SIZES)

driver = nvml.Driver(os.environ["LD_LIBRARY_PATH"], Path(os.environ["FAKE_NVML"]))
driver.set(count=len(SIZES))
for index, size in enumerate(SIZES.values()):
    driver.set(index, total_mib=size >> 20)


class Machine(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        driver.set(used_mib=0, recovery_action=0)
        self.held = []
        self.outside = dict.fromkeys(UUIDS, 0)
        self.faulty = set()

    def requests_on(self, uuid):
        return [request for request, share, _ in self.held if uuid in [gpu.uuid for gpu in share.grant.gpus]]

    def is_free(self, uuid):
        return not self.requests_on(uuid) and not self.outside[uuid]

    def fits(self, request, uuid):
        if uuid in self.faulty or any(other.is_whole for other in self.requests_on(uuid)):
            return False
        if request.is_whole:
            return self.is_free(uuid)
        compute = sum(other.compute or 0 for other in self.requests_on(uuid)) + (request.compute or 1)
        return request.memory <= self.memory_left(uuid) and compute <= 100

    def memory_left(self, uuid):
        taken = sum(request.memory or SIZES[uuid] for request in self.requests_on(uuid))
        return SIZES[uuid] - self.outside[uuid] - taken

    @rule(
        count=st.sampled_from([1, 1, 1, 2, 3, 5]),
        part=st.none() | st.tuples(st.integers(1, 90), st.none() | st.integers(1, 100)),
        allowed=st.just(UUIDS) | st.lists(st.sampled_from(UUIDS), unique=True),
    )
    def take(self, count, part, allowed):
        request = Request(count, part[0] * GIB, part[1]) if part else Request(count)
        fitting = {uuid for uuid in allowed if self.fits(request, uuid)}
        booking = Booking(request, "job", "id")
        try:
            share = shares.take(
                request, "job", "id", {"CUDA_VISIBLE_DEVICES": ",".join(allowed)}, booking=booking
            )
        except TachoError:
            assert len(fitting) < count
            return
        given = {gpu.uuid for gpu in share.grant.gpus}
        assert len(given) == count and given <= fitting
        assert not (any(map(self.is_free, given)) and not all(map(self.is_free, fitting - given)))
        self.held.append((request, share, booking))

    @precondition(lambda self: self.held)
    @rule(which=st.integers(0, 50), is_killed=st.booleans())
    def end(self, which, is_killed):
        _, share, booking = self.held.pop(which % len(self.held))
        if is_killed:  # all that the kernel does
            for fd in booking.descriptors():
                os.close(fd)
        else:
            share.release()

    @rule(
        index=st.integers(0, len(UUIDS) - 1), gib=st.integers(0, 20), is_faulty=st.sampled_from([0, 0, 0, 1])
    )
    def change_outside_tacho(self, index, gib, is_faulty):
        uuid = UUIDS[index]
        self.outside[uuid] = min(gib * GIB, self.outside[uuid] + self.memory_left(uuid))
        (self.faulty.add if is_faulty else self.faulty.discard)(uuid)
        driver.set(index, used_mib=self.outside[uuid] >> 20, recovery_action=is_faulty)

    @invariant()
    def nothing_is_overbooked_and_the_listing_agrees(self):
        for gpu in listing():
            uuid = gpu["uuid"]
            assert len(gpu["shares"]) == len(self.requests_on(uuid))
            assert (
                self.memory_left(uuid) >= 0 and sum(share["compute"] or 0 for share in gpu["shares"]) <= 100
            )
            assert gpu["memory_allocatable"] == (0 if uuid in self.faulty else self.memory_left(uuid))

    def teardown(self):
        while self.held:
            self.end(0, is_killed=len(self.held) % 2)
        assert not any(gpu["shares"] for gpu in listing()) and not list(driver.shares.iterdir())


quick = settings(
    max_examples=30,
    stateful_step_count=30,
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
run_state_machine_as_test(Machine, settings=quick)
