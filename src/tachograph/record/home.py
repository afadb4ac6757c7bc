"""Where runs live."""

import os

import platformdirs


def runs_folder() -> str:
    home = os.environ.get("TACHO_HOME") or platformdirs.user_data_dir("tachograph")
    return os.path.join(os.path.abspath(os.path.expanduser(home)), "runs")
