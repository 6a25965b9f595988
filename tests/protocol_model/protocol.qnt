/// How one run is claimed, fenced, parked, decided and recovered. docs/internals/protocol-model.md explains the checks.
///
/// The run makes two writes in order, and one of them has a gate that needs two people. Each action is one transaction
/// or one request to the outside system. Paths in comments are relative to app/perdure.
module protocol {
  pure val CALLS = Set(0, 1)
  pure val WORKERS = Set("w1", "w2")
  pure val PEOPLE = Set("ann", "ben")
  pure val ARGUMENTS = Set(8, 9)
  pure val MAX_FAULTS = 4 // crashes, and takeovers from a worker that is still alive
  pure val MAX_FAILOVERS = 2

  /// A check removes one of these at a time, to show that a promise then breaks.
  type Safeguard =
    | Nothing
    | Fence // a worker's commit needs its claim to be the current one
    | Intent // a call is recorded before it is made
    | ApprovedArguments // a call runs with the arguments of its approval
    | SeenArguments // a vote is refused if the arguments are not those that the voter saw
    | VoidedVotes // an edit voids the votes before it
    | Noticing // a failover that may have lost commits opens an epoch
    | EpochInFence // the fence compares the epoch as well as the attempt
    | DistrustOfNewCalls // `reconcile` can't clear a call that was recorded after a loss
    | DistrustOfEdits // nor one that people may have edited in the time that was lost

  type Setup = { removed: Safeguard, synchronous: bool, gatedCall: int, canReconcile: bool }

  // What the database stores

  type Claim = { epoch: int, attempt: int }
  type OpenIntent = NoIntent | Begun(Claim) | Lost
  type StepStatus = Absent | Started | AwaitsApproval | Finished
  type Step = {
    status: StepStatus,
    arguments: int,
    intent: OpenIntent,
    approval: int, // an index into `approvals`, or -1
    madeAfter: int, // the latest loss before the call was first recorded
    doubtedIn: int, // the latest loss for which the call was given an open intent
    mayDiffer: bool, // the call that the open intent stands for may have had other arguments
  }
  type ApprovalKind = ToolCall | UnknownOutcome
  type ApprovalStatus = Pending | Approved | Rejected | Withdrawn
  type Approval = { call: int, kind: ApprovalKind, status: ApprovalStatus, arguments: int, votes: Set[str] }
  type RunStatus = Queued | Running | Waiting | Completed
  type Database = { status: RunStatus, claim: Claim, lastLoss: int, steps: int -> Step, approvals: List[Approval] }

  // What a worker remembers

  type Phase = Idle | Holding | AboutToCall | HasResult
  /// `view` is the run as the worker claimed it, with the worker's own commits. `before` is the step before its intent.
  type Worker = { phase: Phase, view: Database, before: Step, round: int, wasFinished: bool }

  // What really happened. No failover takes it back, and only `reconcile` and the promises read it.

  /// `round` counts how often people had said "run it again" when the call was begun.
  type Write = { call: int, arguments: int, round: int, wasFinished: bool }
  type Event = TookOver | RecordedLateResult | RecordedNeverBegun | Reconciled | Edited
  type World = {
    writes: List[Write],
    rounds: int -> int,
    consents: Set[(str, int)], // who has voted for the gated call, and the arguments that they saw
    finished: Set[int], // the steps that were acknowledged as finished
    decisions: Set[(int, ApprovalStatus)], // the decisions that were acknowledged
    events: Set[Event],
    faults: int,
    failovers: int,
  }

  var setup: Setup
  var db: Database
  var replica: Database
  var workers: str -> Worker
  var world: World

  pure val NO_STEP = { status: Absent, arguments: 0, intent: NoIntent, approval: -1, madeAfter: 0, doubtedIn: 0, mayDiffer: false }
  pure val NEW_RUN = { status: Queued, claim: { epoch: 0, attempt: 0 }, lastLoss: 0, steps: CALLS.mapBy(_ => NO_STEP), approvals: [] }
  pure val IDLE = { phase: Idle, view: NEW_RUN, before: NO_STEP, round: 0, wasFinished: false }

  action startWith(chosen: Setup): bool = all {
    setup' = chosen,
    db' = NEW_RUN,
    replica' = NEW_RUN,
    workers' = WORKERS.mapBy(_ => IDLE),
    world' = {
      writes: [], rounds: CALLS.mapBy(_ => 0), consents: Set(), finished: Set(), decisions: Set(), events: Set(),
      faults: 0, failovers: 0,
    },
  }

  /// A synchronous replica has every commit before the commit is acknowledged.
  action become(newDb: Database, newWorkers: str -> Worker, newWorld: World): bool = all {
    setup' = setup,
    db' = newDb,
    replica' = if (setup.synchronous) newDb else replica,
    workers' = newWorkers,
    world' = newWorld,
  }

  def has(safeguard: Safeguard): bool = setup.removed != safeguard
  def noting(event: Event): World = { ...world, events: world.events.union(Set(event)) }
  pure def withFinished(known: World, call: int): World = { ...known, finished: known.finished.union(Set(call)) }
  /// A finished step is never changed (runs/journal.py).
  pure def withStep(stored: Database, call: int, step: Step): Database =
    if (stored.steps.get(call).status == Finished) stored else { ...stored, steps: stored.steps.set(call, step) }
  pure def asFinished(step: Step): Step = { ...step, status: Finished, intent: NoIntent }
  pure def nextCall(stored: Database): int = if (stored.steps.get(0).status == Finished) 1 else 0
  def callOf(w: str): int = nextCall(workers.get(w).view)
  def stepOf(w: str): Step = workers.get(w).view.steps.get(callOf(w))
  val mayHaveLostCommits = world.failovers > 0 and not(setup.synchronous)

  // Claims and the fence (runs/claims.py, runs/commits.py)

  action claim(w: str): bool = all {
    db.status == Queued,
    workers.get(w).phase == Idle,
    val claimed = { ...db, status: Running, claim: { epoch: db.lastLoss, attempt: db.claim.attempt + 1 } }
    become(claimed, workers.set(w, { ...IDLE, phase: Holding, view: claimed }), world),
  }

  def passesFence(w: str): bool = {
    val held = workers.get(w).view.claim
    not(has(Fence)) or and {
      db.status == Running,
      db.claim.attempt == held.attempt,
      db.claim.epoch == held.epoch or not(has(EpochInFence)),
    }
  }

  /// The worker stores its current step, and goes on as `after`.
  action commit(w: str, step: Step, after: Worker, newWorld: World): bool = all {
    passesFence(w),
    become(db.withStep(callOf(w), step), workers.set(w, { ...after, view: after.view.withStep(callOf(w), step) }), newWorld),
  }

  action finish(w: str, step: Step, newWorld: World): bool =
    commit(w, step.asFinished(), { ...workers.get(w), phase: Holding }, newWorld.withFinished(callOf(w)))

  /// The worker stores its step and a question about it, and lets go of the run, all in one commit (runs/parking.py).
  action park(w: str, step: Step, kind: ApprovalKind): bool = all {
    passesFence(w),
    val asked = { call: callOf(w), kind: kind, status: Pending, arguments: step.arguments, votes: Set() }
    val stored = db.withStep(callOf(w), { ...step, status: AwaitsApproval, approval: db.approvals.length() })
    become({ ...stored, status: Waiting, approvals: db.approvals.append(asked) }, workers.set(w, IDLE), world),
  }

  // A call (steps/tool/)

  /// The intent is committed before the call is made (invocation.py).
  action begin(w: str, step: Step): bool = {
    val worker = workers.get(w)
    val begun = { ...step, status: Started, intent: Begun(worker.view.claim), mayDiffer: false }
    val wasFinished = world.finished.contains(callOf(w)) and not(mayHaveLostCommits)
    val after = { ...worker, phase: AboutToCall, before: step, round: world.rounds.get(callOf(w)), wasFinished: wasFinished }
    if (has(Intent)) commit(w, begun, after, world)
    else all { passesFence(w), become(db, workers.set(w, { ...after, view: after.view.withStep(callOf(w), begun) }), world) }
  }

  /// Every call is checked like this, be it new, approved or recovered (admission.py).
  def isAdmitted(w: str, step: Step): bool = {
    val approvals = workers.get(w).view.approvals
    callOf(w) != setup.gatedCall or and {
      step.approval >= 0,
      approvals[step.approval].status == Approved,
      approvals[step.approval].arguments == step.arguments or not(has(ApprovedArguments)),
    }
  }

  /// After a loss, each write gets an open intent before it is made (steps/lost_writes.py).
  def isInDoubt(w: str, step: Step): bool = step.doubtedIn < workers.get(w).view.lastLoss
  def doubted(w: str, step: Step): Step = {
    val isNew = step.doubtedIn < step.madeAfter and has(DistrustOfNewCalls)
    // The call that has no gate is of a kind that nobody can edit, as a workflow's `flow.tool` is.
    val wasEditable = step.approval >= 0 and step.intent == NoIntent and has(DistrustOfEdits)
    if (not(isInDoubt(w, step))) step
    else {
      ...step,
      intent: if (step.intent == NoIntent) Lost else step.intent,
      doubtedIn: workers.get(w).view.lastLoss,
      mayDiffer: step.mayDiffer or isNew or wasEditable,
    }
  }

  /// An open intent is settled by `reconcile`, which looks the call up by its arguments, or by a person (running.py).
  action settleUnknown(w: str, step: Step): bool = {
    val call = callOf(w)
    val happened = world.writes.select(write => write.call == call and write.arguments == step.arguments) != []
    // Perdure waits for the call's deadline. The model assumes that no request goes out after it.
    val isPastDeadline = WORKERS.forall(other => workers.get(other).phase != AboutToCall or callOf(other) != call)
    if (setup.canReconcile and happened) finish(w, step, noting(Reconciled))
    else if (not(setup.canReconcile) or step.mayDiffer) park(w, step, UnknownOutcome)
    else all { isPastDeadline, if (isAdmitted(w, step)) begin(w, step) else park(w, step, ToolCall) }
  }

  action attempt(w: str, step: Step): bool =
    if (not(isAdmitted(w, step))) park(w, step, ToolCall)
    else if (isInDoubt(w, step)) settleUnknown(w, doubted(w, step))
    else begin(w, step)

  action afterApproval(w: str, step: Step): bool = {
    val approval = workers.get(w).view.approvals[step.approval]
    if (approval.status != Approved) finish(w, step, world)
    else attempt(w, { ...step, arguments: if (has(ApprovedArguments)) approval.arguments else step.arguments })
  }

  /// The worker takes its call further, from wherever the journal left it (executor.py). A new call gets `arguments`.
  action advance(w: str, arguments: int): bool = all {
    workers.get(w).phase == Holding,
    val step = stepOf(w)
    match step.status {
      | Absent =>
          val asked = { ...step, status: Started, arguments: arguments, madeAfter: workers.get(w).view.lastLoss }
          commit(w, asked, workers.get(w), world)
      | Started => if (step.intent == NoIntent) attempt(w, step) else settleUnknown(w, doubted(w, step))
      | AwaitsApproval => afterApproval(w, step)
      | Finished => all { passesFence(w), become({ ...db, status: Completed }, workers.set(w, IDLE), world) }
    },
  }

  /// The request reaches the outside system. No fence can stop it, so a worker that was replaced may still get here.
  action send(w: str): bool = all {
    workers.get(w).phase == AboutToCall,
    val worker = workers.get(w)
    val write = { call: callOf(w), arguments: stepOf(w).arguments, round: worker.round, wasFinished: worker.wasFinished }
    become(db, workers.set(w, { ...worker, phase: HasResult }), { ...world, writes: world.writes.append(write) }),
  }

  action recordResult(w: str): bool = all { workers.get(w).phase == HasResult, finish(w, stepOf(w), world) }

  /// A worker that has lost its run may store only what came of its own open intent (runs/recovery.py).
  action reportLate(w: str): bool = {
    val worker = workers.get(w)
    val call = callOf(w)
    val stored = db.steps.get(call)
    val isAsked = stored.status == AwaitsApproval and db.approvals[stored.approval].status == Pending
    val isAnswered = stored.status == AwaitsApproval and not(isAsked)
    val hasResult = worker.phase == HasResult
    if (worker.phase == Holding or stored.intent != Begun(worker.view.claim) or (isAnswered and not(hasResult)))
      become(db, workers.set(w, IDLE), world)
    else all {
      db.status != Running or db.claim.attempt == worker.view.claim.attempt, // otherwise it tries again later
      val written = db.withStep(call, if (hasResult) stepOf(w).asFinished() else worker.before)
      val withdrawn = db.approvals.replaceAt(stored.approval, { ...db.approvals[stored.approval], status: Withdrawn })
      become(
        if (isAsked) { ...written, status: Queued, approvals: withdrawn } else written,
        workers.set(w, IDLE),
        if (hasResult) noting(RecordedLateResult).withFinished(call) else noting(RecordedNeverBegun)
      ),
    }
  }

  action noticeLostClaim(w: str): bool = all { workers.get(w).phase != Idle, not(passesFence(w)), reportLate(w) }

  // People (runs/deciding.py, policy/votes.py)

  val latest = db.approvals.length() - 1
  val isPending = latest >= 0 and db.approvals[latest].status == Pending

  /// The transaction that settles an approval also queues its run.
  action save(approval: Approval, newWorld: World): bool = {
    val stored = { ...db, approvals: db.approvals.replaceAt(latest, approval) }
    val isRunAgain = approval.kind == UnknownOutcome and approval.status == Approved
    if (approval.status == Pending) become(stored, workers, newWorld)
    else become({ ...stored, status: Queued }, workers, {
      ...newWorld,
      decisions: world.decisions.union(Set((latest, approval.status))),
      rounds: world.rounds.setBy(approval.call, round => if (isRunAgain) round + 1 else round),
    })
  }

  action voteFor(approval: Approval, person: str, seen: int, newWorld: World): bool = {
    val votes = approval.votes.union(Set(person))
    val isGated = approval.call == setup.gatedCall
    save(
      { ...approval, votes: votes, status: if (votes == PEOPLE or not(isGated)) Approved else Pending },
      if (isGated) { ...newWorld, consents: world.consents.union(Set((person, seen))) } else newWorld
    )
  }

  /// `seen` is what the person's screen showed, which may be out of date.
  action approve(person: str, seen: int): bool = all {
    isPending,
    not(db.approvals[latest].votes.contains(person)),
    seen == db.approvals[latest].arguments or not(has(SeenArguments)),
    voteFor(db.approvals[latest], person, seen, world),
  }

  action edit(person: str, arguments: int): bool = all {
    isPending,
    val approval = db.approvals[latest]
    all {
      approval.kind == ToolCall and approval.arguments != arguments and not(approval.votes.contains(person)),
      val votes = if (has(VoidedVotes)) Set() else approval.votes
      voteFor({ ...approval, arguments: arguments, votes: votes }, person, arguments, noting(Edited)),
    },
  }

  /// This stands for `reject`, `respond` and expiry, which all finish the step without a call.
  action reject = all { isPending, save({ ...db.approvals[latest], status: Rejected }, world) }

  // Faults

  val canFault = world.faults < MAX_FAULTS
  val isHeld = WORKERS.exists(w => workers.get(w).phase != Idle and workers.get(w).view.claim == db.claim)
  pure def withFault(known: World): World = { ...known, faults: known.faults + 1 }

  action crash(w: str): bool = all { canFault, workers.get(w).phase != Idle, become(db, workers.set(w, IDLE), world.withFault()) }

  /// The model has no clock, so a lease may end at any moment, even while its worker goes on (runs/recovery.py).
  action takeOver = all {
    db.status == Running,
    canFault or not(isHeld),
    become({ ...db, status: Queued }, workers, if (isHeld) noting(TookOver).withFault() else world),
  }

  action replicate = all { replica != db, replica' = db, db' = db, setup' = setup, workers' = workers, world' = world }

  /// The replica becomes the primary. If it may lack commits, it first opens an epoch (db/epochs.py).
  action failOver = all {
    world.failovers < MAX_FAILOVERS,
    val epoch = world.failovers + 1
    val promoted =
      if (setup.synchronous or not(has(Noticing))) replica
      else { ...replica, lastLoss: epoch, claim: { ...replica.claim, epoch: epoch } }
    become(promoted, workers, { ...world, failovers: epoch }),
  }

  // The promises

  val keepsWhatWasAcknowledged = and {
    world.finished.forall(call => db.steps.get(call).status == Finished),
    world.decisions.forall(((index, status)) => index <= latest and db.approvals[index].status == status),
  }

  /// Nothing acknowledged is lost, unless an asynchronous replica was promoted. No decided run is left parked.
  val promise1 = (mayHaveLostCommits or keepsWhatWasAcknowledged) and (db.status == Waiting implies isPending)

  /// A finished step is never begun again, and between two writes of one call a person has said "run it again".
  val promise2 = world.writes.indices().forall(i => and {
    not(world.writes[i].wasFinished),
    0.to(i - 1).forall(j => (world.writes[j].call, world.writes[j].round) != (world.writes[i].call, world.writes[i].round)),
  })

  /// The gated call runs only with arguments that both people saw and voted for.
  val promise3 = world.writes.foldl(true, (holds, write) =>
    holds and (write.call == setup.gatedCall implies PEOPLE.forall(person => world.consents.contains((person, write.arguments))))
  )
}
