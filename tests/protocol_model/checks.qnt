/// Random walks through the protocol. Each walk has all its safeguards, or lacks one.
module checks {
  import protocol.* from "./protocol"

  action startWithout(safeguards: Set[Safeguard], modes: Set[bool]): bool = {
    nondet removed = safeguards.oneOf()
    nondet synchronous = modes.oneOf()
    nondet gatedCall = CALLS.oneOf()
    nondet canReconcile = Bool.oneOf()
    startWith({ removed: removed, synchronous: synchronous, gatedCall: gatedCall, canReconcile: canReconcile })
  }

  action intact = startWithout(Set(Nothing), Bool)
  action weakened = any {
    startWithout(Set(Fence, Intent), Bool),
    startWithout(Set(ApprovedArguments, SeenArguments, VoidedVotes), Set(true)),
    startWithout(Set(Noticing), Set(false)),
  }
  /// These safeguards matter only after an asynchronous failover, and most of all to a tool that has `reconcile`.
  action weakenedAfterLoss = {
    nondet removed = Set(DistrustOfNewCalls, DistrustOfEdits).oneOf()
    startWith({ removed: removed, synchronous: false, gatedCall: if (removed == DistrustOfEdits) 0 else 1, canReconcile: true })
  }
  action init = any { intact, weakened }

  action work(w: str, arguments: int): bool = match workers.get(w).phase {
    | Idle => claim(w)
    | Holding => if (passesFence(w)) advance(w, arguments) else reportLate(w)
    | AboutToCall => any { send(w), noticeLostClaim(w) }
    | HasResult => if (passesFence(w)) recordResult(w) else reportLate(w)
  }

  /// If all actions were equally likely, a walk would use up its faults before its first write. So a die makes some rare.
  action step = {
    nondet roll = 1.to(12).oneOf()
    nondet w = WORKERS.oneOf()
    nondet person = PEOPLE.oneOf()
    nondet arguments = ARGUMENTS.oneOf()
    any {
      work("w1", arguments),
      work("w2", arguments),
      all { isPending, any { approve("ann", 8), approve("ann", 9), approve("ben", 8), approve("ben", 9) } },
      all { roll <= 8, edit(person, arguments) },
      all { roll == 1, reject },
      all { roll == 2 or roll == 3, crash(w) },
      all { roll == 4, workers.get(w).phase != Idle, reportLate(w) },
      all { roll <= 3 or not(isHeld), takeOver },
      all { roll == 5 or db.status == Completed, failOver },
      all { roll >= 9, replicate },
    }
  }

  val isIntact = setup.removed == Nothing

  invariant nothingAcknowledgedIsLost = isIntact implies promise1
  invariant noWriteIsRepeatedUnasked = isIntact implies promise2
  invariant onlyApprovedArgumentsRun = isIntact implies promise3

  // The walks must find a broken promise for each safeguard that is removed. `EpochInFence` has only a scenario.

  observation breaksWithoutFence = setup.removed == Fence and not(promise2)
  observation breaksWithoutIntent = setup.removed == Intent and not(promise2)
  observation breaksWithoutApprovedArguments = setup.removed == ApprovedArguments and not(promise3)
  observation breaksWithoutSeenArguments = setup.removed == SeenArguments and not(promise3)
  observation breaksWithoutVoidedVotes = setup.removed == VoidedVotes and not(promise3)
  observation breaksWithoutNoticing = setup.removed == Noticing and not(promise2)
  observation breaksWithoutDistrustOfNewCalls = setup.removed == DistrustOfNewCalls and not(promise2)
  observation breaksWithoutDistrustOfEdits = setup.removed == DistrustOfEdits and not(promise2)

  // With all the safeguards, they must reach the states in which the promises are hard to keep.

  def saw(event: Event): bool = isIntact and world.events.contains(event)
  val hasCompleted = isIntact and db.status == Completed

  observation completesAfterTakeover = hasCompleted and saw(TookOver)
  observation completesAfterSynchronousFailover = hasCompleted and setup.synchronous and world.failovers > 0
  observation completesAfterLoss = hasCompleted and CALLS.exists(call => db.steps.get(call).doubtedIn > 0)
  observation recordsLateResult = saw(RecordedLateResult)
  observation recordsThatCallNeverBegan = saw(RecordedNeverBegun)
  observation reconciles = saw(Reconciled)
  observation runsEditedCall = saw(Edited) and world.writes.select(write => write.call == setup.gatedCall) != []
  observation repeatsWhenAsked = isIntact and world.writes.length() > CALLS.size()
  observation hasTwoWorkersInCalls = isIntact and WORKERS.forall(w => Set(AboutToCall, HasResult).contains(workers.get(w).phase))
  observation losesAcknowledgedWork = isIntact and mayHaveLostCommits and not(keepsWhatWasAcknowledged)
}
