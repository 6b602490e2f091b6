"""The judge of harness/machine.py, for tests that skip where a capture is absent."""

from harness import machine
from harness.machine import SAMPLE, units
from support.captures import capture, names

__all__ = ["SAMPLE", "Machine", "fits", "gpu_machines", "units", "xml_of"]


class Machine(machine.Machine):
    @classmethod
    def named(cls, name):
        xml_of(name)  # Skips the test where it is absent.
        return super().named(name)


def fits(room, nodes, n=1, N=None, **_):
    """Whether n tasks fit on `nodes` nodes that each have `room` for so many."""
    return nodes >= N and -(-n // N) <= room if N else n <= room * nodes


def xml_of(name):
    return machine.xml_of(name) if name == SAMPLE else capture(name)


def gpu_machines():
    """Parameters for the sample, and for every capture that has GPUs and cores."""
    return [SAMPLE, *names(lambda facts: facts["gpus"] and facts["cores"])]
