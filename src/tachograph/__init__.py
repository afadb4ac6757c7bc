"""Run an ML job, record what it uses, and learn why it died or crawled."""

# The supervisor and jobs import this package, so it loads nothing until a name is used; not even `typing`.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from tachograph.api import Run, run
    from tachograph.api import open as open
    from tachograph.common.errors import TachoError
    from tachograph.diagnosis.verdict import Verdict
    from tachograph.job.kubernetes import Kubernetes
    from tachograph.job.spec import Job, Plugins, Resources
    from tachograph.marking import mark

__version__ = "0.1.0"
# Without `open`, which `import *` would put in place of the builtin.
__all__ = ["Job", "Kubernetes", "Plugins", "Resources", "Run", "TachoError", "Verdict", "mark", "run"]

_HOMES = {
    **dict.fromkeys(("Run", "open", "run"), "api"),
    **dict.fromkeys(("Job", "Plugins", "Resources"), "job.spec"),
    "Kubernetes": "job.kubernetes",
    "TachoError": "common.errors",
    "Verdict": "diagnosis.verdict",
    "mark": "marking",
}

if not TYPE_CHECKING:

    def __getattr__(name):
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        found = globals()[name] = getattr(__import__(f"{__name__}.{_HOMES[name]}", fromlist=[name]), name)
        return found

    def __dir__():
        return [*_HOMES, "__version__"]
