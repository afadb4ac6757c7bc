"""A Job that release 0.1.0 left running, taken over by today's code."""

from tests.helpers.targets import SERVER_WITH_OUTPUT, follow_inspect_fetch_and_stop, leave_running
from tests.rigs import release


def test_a_run_is_followed_inspected_fetched_and_stopped(user, node, tacho, tmp_path_factory):
    as_release = release.unpack(tmp_path_factory.mktemp("release"))
    leave_running(tacho, *user.job(SERVER_WITH_OUTPUT, outputs=["model"]), within=as_release)
    assert (node.pod().root / "bundle/tachograph/station").is_dir()  # only that release has this package
    follow_inspect_fetch_and_stop(tacho, "job")
    user.assert_nothing_is_left()
