import pytest

from hpcfit.runtime.ending import JobFacts, final_status


@pytest.mark.parametrize(
    ("state", "reason", "preempted", "exit_code", "expected"),
    [
        ("RUNNING", "None", False, 0, "COMPLETED"),
        ("RUNNING", "None", False, 3, "FAILED"),
        ("COMPLETING", "NonZeroExitCode", False, 3, "FAILED"),
        ("COMPLETING", "None", False, 0, "COMPLETED"),
        ("COMPLETING", "None", False, 143, "CANCELLED"),
        ("COMPLETING", "TimeLimit", False, 0, "TIMEOUT"),
        ("COMPLETING", "NodeDown", False, 0, "NODE_FAIL"),
        ("NODE_FAIL", "None", False, 143, "NODE_FAIL"),
        ("RUNNING", "None", True, 0, "COMPLETED"),
        ("SIGNALING", "None", True, 143, "PREEMPTED"),
        ("COMPLETING", "None", True, 143, "PREEMPTED"),
    ],
)
def test_how_a_job_has_ended(state, reason, preempted, exit_code, expected):
    facts = JobFacts(state, reason, exit_code=0, requeued=False, preempted=preempted)
    assert final_status(facts, exit_code).state == expected
    assert final_status(facts._replace(requeued=True), exit_code) is None
