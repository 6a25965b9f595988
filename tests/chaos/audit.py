"""Holds the evidence against the promises. Each check yields one line for each violation that it finds."""

from collections import Counter, defaultdict
from functools import cached_property
from itertools import pairwise

from perdure.runs.recovery import MAX_CRASHES
from tests.chaos import audit_failovers, audit_features, audit_waits, audit_workflows
from tests.chaos.effects import (
    CHARGE_SECONDS,
    CORRECTED,
    MODEL,
    NODE_WRITE,
    QUORUMS,
    REPEATED,
    WRITES,
    ref_in,
    session_of,
)
from tests.chaos.evidence import CLOCK_SLACK, grouped, run_of, text_of
from tests.chaos.losses import is_asynchronous, sessions_set_back, without
from tests.chaos.scenarios import BUILTINS, FRAMEWORKS, GRAPH, WORKFLOW
from tests.support.client import ENDED

_NUDGE = "\n\n[Your last "
"""After several failed calls, the agent loop adds advice to the last result that it shows the model."""


class Audit:
    def __init__(self, evidence):
        self.evidence = evidence
        self.runs = {run["id"]: run for run in evidence.runs}
        self.labelled = {run["label"]: run for run in evidence.runs}
        self.approvals = {approval["id"]: approval for approval in evidence.approvals}
        graphs = {run["id"] for run in evidence.runs if self.is_graph(run)}
        finished = (step for step in evidence.steps if step["status"] == "finished" and step["run_id"] not in graphs)
        self.journals = grouped((step for step in finished if step["kind"] in ("model", "tool")), "run_id")
        self.starts = [entry for entry in evidence.ledger if entry["phase"] == "start"]
        self.calls = grouped((entry for entry in evidence.ledger if entry["tool"] != MODEL), "ref")
        self.votes = grouped(evidence.votes, lambda vote: ref_in(vote["arguments"]))
        self.set_back = sessions_set_back(evidence)

    @staticmethod
    def is_graph(run):
        """It has no model and no tools, and so a check of its own."""
        return run["agent"] == GRAPH

    def violations(self):
        """A session that was set back has lost rows by design, so only some checks apply to it."""
        whole = self.of_whole_sessions
        return {title: list(check(self if title in DESPITE_A_LOSS else whole)) for title, check in CHECKS.items()}

    @cached_property
    def of_whole_sessions(self):
        return Audit(without(self.evidence, self.set_back)) if self.set_back else self

    def runs_lost(self):
        for sent in self.evidence.submitted:
            if sent["id"] not in self.runs:
                yield f"{sent['label']} was acknowledged as {sent['id']}, which does not exist"
            elif told := self.evidence.endings.get(sent["label"]):
                run = self.runs[sent["id"]]
                if (told["status"], told["output"]) != (run["status"], run["output"]):
                    yield f"{run['label']} was {told['status']}: {told['output']}; now {run['status']}: {run['output']}"

    def runs_duplicated(self):
        for label, runs in grouped(self.evidence.runs, "label").items():
            if len(runs) > 1:
                yield f"{label} exists as {[run['id'] for run in runs]}"

    def runs_stuck(self):
        for run in self.evidence.runs:
            if run["status"] not in ENDED:
                yield f"{run['label']} ({run['id']}) is still {run['status']}"

    def untrue_statuses(self):
        for label, told in self.evidence.endings.items():
            if told["status"] not in told["expected"] and not self._met_too_many_crashes(label):
                yield f"{label} ended {told['status']}: {self.labelled.get(label, {}).get('error')}"
        for run in self.evidence.runs:
            journal = self.journals[run["id"]]
            has_model = run["agent"] not in (GRAPH, WORKFLOW) and not run.get("rollback_of")
            if run["status"] == "completed" and has_model and not _is_whole(journal, run["output"]):
                yield f"{run['label']} is completed, but its journal does not lead to its output"
            for step in journal:
                if step["kind"] == "tool" and not self._is_true(step):
                    yield f"{run['label']} step {step['seq']}: nothing bears out the result {step['data']['result']!r}"

    def _met_too_many_crashes(self, label):
        """Faults that follow each other closely can take one worker after another from the same run."""
        run = self.labelled.get(label, {})
        if (run.get("error") or {}).get("code") != "too_many_crashes":
            return False
        own = (event for event in self.evidence.events if event["root_id"] == run["root_id"])
        return sum(event["type"] == "run.taken_over" for event in own) >= MAX_CRASHES - 1

    def decisions_lost(self):
        for vote in self.evidence.votes:
            if vote["acknowledged"] and not self.was_recorded(vote):
                yield f"{vote['who']}'s {vote['decision']} of {vote['approval_id']} was acknowledged, and is not there"
        for approval_id, votes in grouped(self.evidence.votes, "approval_id").items():
            if len({vote["decision"] for vote in votes if vote["acknowledged"]}) > 1:
                yield f"{approval_id} acknowledged decisions that contradict each other"

    def steps_run_again(self):
        """A call that started after its step had finished, unless it was caught in a freeze on its way out."""
        for entry in self.starts:
            step = self._step_of(entry)
            if step and entry["at"] > step["finished_at"] + CLOCK_SLACK and not self._was_frozen_on_its_way(entry):
                late = entry["at"] - step["finished_at"]
                yield f"{entry['label']} step {step['seq']}: pid {entry['pid']} ran it {late:.2f} s after it finished"

    def steps_changed(self):
        """Whatever the model was ever shown must still be the start of the journal."""
        for entry in self.starts:
            if entry["tool"] == MODEL:
                journal = [text_of(step) for step in self._journal(entry["label"])]
                # A framework's calls take their places in the journal in the order in which they begin.
                is_in_any_order = self.labelled.get(entry["label"], {}).get("agent") in FRAMEWORKS
                ordered = sorted if is_in_any_order else list
                saw = [text and text.partition(_NUDGE)[0] for text in entry["saw"]]
                if ordered(journal[: len(saw)]) != ordered(saw):
                    yield f"{entry['label']}: the model was shown {entry['saw']}, but the journal has {journal}"

    def writes_repeated(self):
        for ref, entries in self.calls.items():
            starts = [entry for entry in entries if entry["phase"] == "start" and entry["tool"] in WRITES]
            allowed = self.for_repeats(self.repeats_allowed(ref, starts), starts) if len(starts) > 1 else []
            for repeats, entry in enumerate(starts):
                if repeats > sum(at <= entry["at"] for at in allowed):
                    yield f"{ref}: pid {entry['pid']} made execution {repeats + 1}, with {len(allowed)} repeats allowed"

    def lost_answers_taken_for_failures(self):
        """An earlier step with the same ref may truly have failed, as a compensation that is tried again can."""
        lost = {entry["ref"]: entry["at"] for entry in reversed(self.evidence.ledger) if entry["phase"] == "lost"}
        for journal in self.journals.values():
            for step in journal:
                ref = ref_in(step["data"].get("arguments", {}))
                if ref in lost and step["data"].get("is_error") and lost[ref] <= step["finished_at"] + CLOCK_SLACK:
                    yield f"{ref} took effect and lost its answer, and the model was told {step['data']['result']!r}"

    def models_repeats_unasked(self):
        """Each execution after the first needs a person's approval, or their finding that one did not happen."""
        for ref, starts in grouped((entry for entry in self.starts if entry["tool"] == REPEATED), "ref").items():
            allowing = {("repeated_write", "approve"), ("unknown_outcome", "approve"), ("unknown_outcome", "reject")}
            votes = [v for v in self.votes[ref] if (v["kind"], v["decision"]) in allowing and self.was_cast(v)]
            for repeats, entry in enumerate(starts):
                if repeats > (allowed := sum(at <= entry["at"] for at in self.times_of(votes))):
                    yield f"{ref}: pid {entry['pid']} made execution {repeats + 1}, with {allowed} repeats allowed"

    def unapproved_executions(self):
        for entry in self.starts:
            if entry["tool"] in QUORUMS and self.voters_for(entry) < QUORUMS[entry["tool"]]:
                yield f"{entry['tool']} ran with {entry['arguments']} in release {entry['release']}"

    def voters_for(self, entry):
        """How many people had approved exactly this call by the time that it began."""
        fitting = (
            vote
            for vote in self._votes_in_favour(entry["ref"])
            if vote["at"] <= entry["at"]
            and vote["arguments"] == entry["arguments"]
            and vote["release"] in (None, entry["release"])
        )
        return max(
            (len({vote["who"] for vote in votes}) for votes in grouped(fitting, "approval_id").values()), default=0
        )

    def keys_changed(self):
        starts = [entry for entry in self.starts if entry["tool"] != MODEL]
        for ref, entries in grouped(starts, "ref").items():
            if len({entry["key"] for entry in entries}) > 1 and entries[0]["tool"] != REPEATED:
                yield f"{ref} was repeated with another key"
        for key, entries in grouped(starts, "key").items():
            if len({entry["ref"] for entry in entries}) > 1:
                yield f"the key {key} was given to different calls"

    def sessions_out_of_order(self):
        starts = grouped(self.starts, "label")
        for sent in grouped(self.evidence.submitted, "session").values():
            labels = list(dict.fromkeys(each["label"] for each in sent))
            for place, (before, label) in enumerate(pairwise(labels), 1):
                free_at = self.labelled.get(before, {}).get("finished_at") or float("inf")
                if any(entry["at"] < free_at - CLOCK_SLACK for entry in starts[label]):
                    yield f"{label} began before {before} had ended"
                elif any(entry["history"] != labels[:place] for entry in starts[label] if entry["tool"] == MODEL):
                    yield f"{label} was not shown its session's history, {labels[:place]}"

    def event_gaps(self):
        logs = grouped(self.evidence.events, "root_id")
        for run in self.evidence.runs:
            if [event["id"] for event in logs[run["id"]]] != list(range(1, run["last_event_id"] + 1)):
                yield f"{run['label']}: its events are not numbered 1 to {run['last_event_id']}"
        finishes = (event for event in self.evidence.events if event["type"] in ("model.finished", "tool.finished"))
        announced = Counter((run_of(event), event["data"]["step"]) for event in finishes)
        kept = {fork["id"]: fork["from_step"] for fork in self.evidence.forks}
        for run_id, journal in self.journals.items():
            for step in journal:
                if step["seq"] > kept.get(run_id, 0) and (count := announced[run_id, step["seq"]]) != 1:
                    yield f"{run_id} step {step['seq']}: its end was announced {count} times"
        for sent in self.evidence.submitted:
            stored = [[event["id"], event["type"]] for event in logs[sent["id"]]]
            if sent["follow"] and (seen := self.evidence.followed.get(sent["id"])) != stored:
                yield f"{sent['label']}: of {len(stored)} events, its follower got {seen and [i for i, _ in seen]}"

    def failed_drains(self):
        for drain in self.evidence.drains:
            if drain["status"] != 0:
                yield f"{drain['name']} exited with {drain['status']}, {drain['seconds']:.1f} s after SIGTERM"

    def surprises(self):
        yield from self.evidence.surprises
        for refusal in self.evidence.refusals:
            if refusal["session"] not in self.set_back or refusal["status"] not in (404, 409):
                yield f"{refusal['session']}: {refusal['text']}"

    def repeats_allowed(self, ref, starts):
        """When a repeat was authorised: by the operator, or by `reconcile` once the call's deadline had passed."""
        times = self.times_of(vote for vote in self._votes_in_favour(ref) if vote["kind"] == "unknown_outcome")
        if lookups := [entry["asked_at"] for entry in self.calls.get(ref, ()) if entry["phase"] == "no_trace"]:
            # An intent comes just before its call, and the database may have lost it.
            begun = [entry["at"] - 1 for entry in starts] if session_of(ref) in self.set_back else self._intents[ref]
            for intent in begun:
                due = [at for at in lookups if at >= intent + CHARGE_SECONDS - CLOCK_SLACK and at not in times]
                times += due[:1]
        return times

    def times_of(self, votes):
        """When each question was first answered. If a promotion lost the answer, the next one counts too."""

        def question(vote):
            promotions = self.evidence.promotions if vote.get("session") in self.set_back else ()
            return vote["approval_id"], sum(promotion["at"] <= vote["at"] for promotion in promotions)

        return [min(vote["at"] for vote in each) for each in grouped(votes, question).values()]

    def for_repeats(self, times, starts):
        """After a loss, people are also asked about calls that never began. Such an answer allows no second execution.

        The exception is a call that was on its way in a frozen worker, where the ledger could not show it yet.
        """
        if not is_asynchronous(self.evidence):
            return times
        pids = {entry["pid"] for entry in starts}
        freezes = [outage for outage in self.evidence.outages if outage["how"] == "frozen" and outage["pid"] in pids]
        return [at for at in times if at >= starts[0]["at"] or any(o["at"] <= at <= o["until"] for o in freezes)]

    @cached_property
    def _intents(self):
        started = (event for event in self.evidence.events if event["type"] == "tool.started")
        by_ref = grouped(started, lambda event: event["data"]["arguments"].get("ref"))
        return defaultdict(list, {ref: [event["at"] for event in events] for ref, events in by_ref.items()})

    def _votes_in_favour(self, ref):
        """Those that were sent, were recorded and carried the day."""
        return [
            vote
            for vote in self.votes.get(ref, ())
            if vote["decision"] in ("approve", "edit")
            and self.was_cast(vote)
            and (vote.get("session") in self.set_back or self.approvals[vote["approval_id"]]["status"] == "approved")
        ]

    def was_cast(self, vote):
        """If the database may have lost the vote, the voter's own record decides: it was sent, and was not refused."""
        if vote.get("session") in self.set_back:
            return vote["acknowledged"] or vote["unanswered"]
        return self.was_recorded(vote)

    def was_recorded(self, vote):
        approval = self.approvals.get(vote["approval_id"])
        return (
            approval is not None
            and approval["arguments"] == vote["arguments"]
            and any(
                (each["principal"], each["decision"]) == (vote["who"], vote["decision"]) for each in approval["votes"]
            )
        )

    def _is_true(self, step):
        """A result is a sub-agent's answer, a receipt from the ledger, or an error that someone gave cause for."""
        data = step["data"]
        if step["name"] in BUILTINS:  # what these gave has its own checks
            return not data.get("is_error")
        if data["result"] == CORRECTED:
            return bool(self.runs[step["run_id"]].get("forked_from"))
        if "child_run_id" in data:
            return data["result"] == self.runs.get(data["child_run_id"], {}).get("output")
        entries = self.calls.get(ref_in(data["arguments"]), ())
        phase = "gave_up" if data.get("is_error") else "effect"
        if any(entry["phase"] == phase and entry["receipt"] in data["result"] for entry in entries):
            return True
        approval = self.approvals.get(data.get("approval_id"), {})
        return bool(data.get("is_error")) and approval.get("status") in ("rejected", "expired")

    def _journal(self, label):
        return self.journals[self.labelled[label]["id"]] if label in self.labelled else []

    def _step_of(self, entry):
        journal = self._journal(entry["label"])
        if entry["tool"] == MODEL:
            found = [step for step in journal if step["kind"] == "model"][entry["turn"] :]
        elif entry["tool"] == REPEATED:  # several steps have its `ref`
            found = []
        else:
            found = [step for step in journal if step["data"].get("arguments", {}).get("ref") == entry["ref"]]
        return found[0] if found else None

    def _was_frozen_on_its_way(self, entry):
        """No check can stop a call that has passed it. So on thawing, a worker may make the one it had reached."""
        finished_at = self._step_of(entry)["finished_at"]
        for outage in self.evidence.outages:
            is_its_freeze = (outage["how"], outage["pid"]) == ("frozen", entry["pid"])
            if is_its_freeze and outage["at"] <= finished_at + CLOCK_SLACK and finished_at <= outage["until"] + 1:
                own = (each for each in self.starts if (each["pid"], each["label"]) == (entry["pid"], entry["label"]))
                first = next((each for each in own if each["at"] >= outage["at"] + CLOCK_SLACK), entry)
                if (first["turn"], first["tool"] == MODEL) == (entry["turn"], entry["tool"] == MODEL):
                    return True
        return False

    def writes_without_an_intent(self):
        """These began, and the database has no record from before that. Only noticing the loss stops their repeat."""
        writes = (entry for entry in self.starts if entry["tool"] in WRITES and entry["tool"] != NODE_WRITE)
        return sum(all(at > e["at"] + CLOCK_SLACK for at in self._intents[e["ref"]]) for e in writes)

    def calls_caught_in_a_freeze(self):
        late = (e for e in self.starts if (step := self._step_of(e)) and e["at"] > step["finished_at"] + CLOCK_SLACK)
        return sum(map(self._was_frozen_on_its_way, late))


def _is_whole(journal, output):
    """Every call that a reply asked for has its result, and the last reply is the output."""
    replies = [step["data"]["message"] for step in journal if step["kind"] == "model"]
    steps = sum(1 + len(reply.get("tool_calls", ())) for reply in replies)
    return bool(replies) and len(journal) == steps and replies[-1]["content"] == output


CHECKS = {
    "Runs lost": Audit.runs_lost,
    "Runs duplicated": Audit.runs_duplicated,
    "Runs stuck": Audit.runs_stuck,
    "Untrue statuses and results": Audit.untrue_statuses,
    "Acknowledged decisions lost": Audit.decisions_lost,
    "Finished steps run again": Audit.steps_run_again,
    "Finished steps changed": Audit.steps_changed,
    "Writes repeated unasked": Audit.writes_repeated,
    "Lost answers taken for failures": Audit.lost_answers_taken_for_failures,
    "A model's repeats run unasked": Audit.models_repeats_unasked,
    "Unapproved executions": Audit.unapproved_executions,
    "Repeats with another key": Audit.keys_changed,
    "Sessions out of order": Audit.sessions_out_of_order,
    "Gaps in events": Audit.event_gaps,
    "Timers early or never fired": audit_waits.timers_early_or_lost,
    "Signals lost or used twice": audit_waits.signals_lost_or_repeated,
    "Approval deadlines not kept": audit_waits.deadlines_not_kept,
    "Answers not used exactly once": audit_waits.answers_not_used_once,
    "Graphs gone astray": audit_waits.graphs_gone_astray,
    "Writes of workflows and nodes lost": audit_workflows.writes_lost,
    "Compensations repeated unasked": audit_workflows.compensations_repeated,
    "Compensations lost or invented": audit_workflows.compensations_lost_or_invented,
    "Compensations out of order": audit_workflows.compensations_out_of_order,
    "Forks gone astray": audit_features.forks_gone_astray,
    "Schedules early, missed or repeated": audit_features.schedules_not_kept,
    "Tenants' gates bypassed": audit_features.tenants_gates_bypassed,
    "Gates of another tenant applied": audit_features.tenants_gates_leaked,
    "Synchronous commits lost": audit_failovers.commits_lost,
    "People asked despite a synchronous replica": audit_failovers.people_asked,
    "Webhooks lost or invented": audit_waits.webhooks_lost,
    "Wrong webhook signatures and ids": audit_waits.webhooks_malformed,
    "Drains that did not exit 0": Audit.failed_drains,
    "Unexpected answers and exits": Audit.surprises,
}
DESPITE_A_LOSS = {
    "Runs duplicated",
    "Runs stuck",
    "Writes repeated unasked",
    "A model's repeats run unasked",
    "Unapproved executions",
    "Compensations repeated unasked",
    "Tenants' gates bypassed",
    "Unexpected answers and exits",
}
"""The checks that also hold for a session whose last commits an asynchronous replica never got."""
