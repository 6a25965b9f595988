from tests.cli.support import suggested


def test_a_run_is_previewed_and_rolled_back(perdure):
    run_id, approval_id = perdure.park()
    assert "Cancel it, or wait" in perdure.refuses("runs", "rollback", run_id)
    assert "Cancel it, or wait" in perdure("runs", "actions", run_id).stdout
    assert perdure.json("runs", "actions", run_id, "--from-step", "1")["cancel"]["allowed"]
    perdure("resume", run_id, "--approve", approval_id)
    assert "not undone" in perdure("runs", "rollback", run_id, "--preview").stdout

    rollback = perdure.json(*suggested(perdure("runs", "rollback", run_id).stdout))
    assert (rollback["rollback_of"], rollback["output"]["not_undone"][0]["tool"]) == (run_id, "refund")
    assert f"{rollback['id']}, which is completed" in perdure("runs", "rollback", run_id).stdout
