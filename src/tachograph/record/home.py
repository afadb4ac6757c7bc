"""Where runs live."""

import os


def home_folder() -> str:
    home = os.environ.get("TACHO_HOME")
    if not home:
        import platformdirs  # absent on a target, where the variable is always set

        home = platformdirs.user_data_dir("tachograph")
    return os.path.abspath(os.path.expanduser(home))


def runs_folder() -> str:
    return os.path.join(home_folder(), "runs")
