"""Compute Engine, through Google's real clients, a fake of their APIs and a real sshd."""

from tachograph.job.spec import Job
from tachograph.targets import runs, start
from tachograph.targets.base import Options
from tachograph.targets.gce.target import GceTarget
from tests.helpers.command import until

NOTE = 'google-ssh {"userName":"%s","expireOn":"%s-01-01T00:00:00+0000"}'
OTHERS_KEYS = (
    f"ada:ssh-rsa AAAA ada@laptop \r\n\n# café\nbob:ssh-rsa BBBB {NOTE % ('bob@example.com', 2001)}\n"
)
METADATA = {"startup-script": "#!/bin/sh\r\n\techo ☃ \n\n", "ssh-keys": OTHERS_KEYS, "empty": ""}
WAITING = ["sh", "-c", "echo ready; exec sleep 90"]


def log_in(url):
    GceTarget(url).dial().close()


def launch(here, url, command=WAITING, **fields):
    for member in here(url).candidates():
        here(member)
    return start.launch(*start.named(Job(command, target=url, **fields), Options(interval=0.1)))


def is_untouched(instance):
    return list(instance.metadata.items()) == list(METADATA.items())


def pull_to_the_end(placement):
    until(lambda: runs.pull(placement, 0.1) or placement.is_complete)
