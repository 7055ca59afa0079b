import traceback

from hypothesis import given
from hypothesis import strategies as st

from builder.stages.verify.diagnosis import best_evidence, own_logs
from builder.stages.verify.pod import PROBES
from builder.stages.verify.tracebacks import tracebacks


def printed(error):
    try:
        raise error
    except Exception:
        return traceback.format_exc()


@given(
    st.text("abc :'()=", min_size=1).map(str.strip).filter(bool),
    st.sampled_from(["", "\x1b[33m(raylet)\x1b[0m "]),
)
def test_a_traceback_is_read_back_through_rays_decoration(message, prefix):
    log = "".join(
        prefix + line for line in f"INFO start\n{printed(OSError(message))}INFO end".splitlines(True)
    )
    [found] = tracebacks(log)
    assert (found.exception, found.message, found.files) == ("OSError", message, (__file__,))


def test_a_dead_agents_log_outranks_what_the_driver_saw():
    logs = {"ray_start.exit": "1", "dashboard_agent.log": printed(RuntimeError("no loop"))}
    assert best_evidence(printed(ValueError("no node")), [logs]).log == "dashboard_agent.log"


def test_a_lost_connection_gives_way_to_its_reason():
    evidence = best_evidence(
        printed(ConnectionError("lost")), [{"ray_client_server.err": printed(KeyError("x"))}]
    )
    assert evidence.traceback.exception == "KeyError"


def test_a_wrong_answer_gives_way_to_the_log_of_its_own_server_alone():
    wrong = f'Traceback:\n  File "{PROBES}/serve.py", line 1, in main\nAssertionError: /order answers 500\n'
    logs = {"dashboard.log": printed(KeyError("unrelated"))}
    assert best_evidence(wrong, [logs], "serve").log is None
    logs["serve/replica.log"] = printed(TypeError("the reason"))
    assert best_evidence(wrong, [logs], "serve").log == "serve/replica.log"


def test_a_failed_deployment_gives_way_to_the_controllers_log():
    said = printed(RuntimeError("Deploying application a failed: The deployments ['B'] are UNHEALTHY."))
    logs = {"serve/controller.log": printed(ImportError("the reason"))}
    assert best_evidence(said, [logs], "serve").traceback.message == "the reason"


def test_a_stumble_in_rays_code_gives_way_to_an_actor_that_did_not_start():
    said = (
        'Traceback:\n  File "/site-packages/ray/rllib/group.py", line 1, in get\nIndexError: out of range\n'
    )
    reason = printed(ValueError("the reason"))
    assert best_evidence(said, [{"worker-1.err": reason}]).log is None
    logs = {"worker-1.err": f"Exception raised in creation task: it died\n{reason}"}
    assert best_evidence(said, [logs]).traceback.message == "the reason"
    assert best_evidence(printed(KeyError("not in Ray")), [logs]).log is None


def test_an_error_that_was_raised_from_a_bare_marker_is_kept():
    try:
        raise KeyError("real") from RuntimeError()
    except KeyError:
        [found] = tracebacks(traceback.format_exc())
    assert found.exception == "KeyError"


def test_what_another_checks_job_logged_is_no_evidence():
    drivers = [f"python-core-driver-0{job}000000{'f' * 48}_{job}00.log" for job in (1, 2)]
    common = ["dashboard_agent.log", "worker-c0de-ffffffff-30.err", *drivers]
    of_serve = ["serve/controller_11.log", "worker-ab12-01000000-11.err"]
    of_task = ["worker-cd34-02000000-21.err", "runtime_env_setup-02000000.log"]
    logs = [dict.fromkeys([*common, *of_serve, *of_task, "job-driver-raysubmit_x.log"], "text")]
    assert [set(node) for node in own_logs(logs, "serve", 100)] == [{*common, *of_serve}]
    assert [set(node) for node in own_logs(logs, "task", 200)] == [{*common, *of_task}]
    # A user's driver runs alone, and may start jobs of its own.
    assert own_logs(logs, "driver", 200) == logs
