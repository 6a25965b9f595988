/// For each safeguard, a short story that breaks a promise without it. With the safeguard, the story can't happen.
module scenarios {
  import protocol.* from "./protocol"

  /// Call 0 is the gated one if `isGated`.
  action start(removed: Safeguard, isGated: bool, canReconcile: bool): bool =
    startWith({ removed: removed, synchronous: false, gatedCall: if (isGated) 0 else 1, canReconcile: canReconcile })

  action go(w: str): bool = advance(w, 9)

  // A worker freezes before its intent. Another makes the call, and then the first wakes up.
  run frozenWorker(removed: Safeguard): bool =
    start(removed, false, false).then(claim("w1")).then(go("w1")).then(takeOver)
      .then(claim("w2")).then(go("w2")).then(send("w2")).then(recordResult("w2"))
  run withoutFenceTest = frozenWorker(Fence).then(go("w1")).then(send("w1")).expect(not(promise2))
  run withFenceTest = frozenWorker(Nothing).then(go("w1").fail())

  // A worker dies after its write, and before it records the result.
  run crashAfterWrite(removed: Safeguard): bool =
    start(removed, false, false).then(claim("w1")).then(go("w1")).then(go("w1")).then(send("w1"))
      .then(crash("w1")).then(takeOver).then(claim("w2")).then(go("w2"))
  run withoutIntentTest = crashAfterWrite(Intent).then(send("w2")).expect(not(promise2))
  run withIntentTest = crashAfterWrite(Nothing).expect(isPending and db.approvals[latest].kind == UnknownOutcome)

  // The model asks for 9, and Ann edits that to 8.
  run asked(removed: Safeguard): bool = start(removed, true, true).then(claim("w1")).then(go("w1")).then(go("w1"))
  run ranByW1: bool = claim("w1").then(go("w1")).then(send("w1"))
  run editApproved(removed: Safeguard): bool = asked(removed).then(edit("ann", 8)).then(approve("ben", 8)).then(ranByW1)
  run withoutApprovedArgumentsTest = editApproved(ApprovedArguments).expect(not(promise3))
  run withApprovedArgumentsTest = editApproved(Nothing).expect(promise3 and world.writes[0].arguments == 8)

  // Ben's screen still shows 9.
  run withoutSeenArgumentsTest =
    asked(SeenArguments).then(edit("ann", 8)).then(approve("ben", 9)).then(ranByW1).expect(not(promise3))
  run withSeenArgumentsTest = asked(Nothing).then(edit("ann", 8)).then(approve("ben", 9).fail())

  // Ben has voted for 9 before the edit.
  run editAfterVote(removed: Safeguard): bool = asked(removed).then(approve("ben", 9)).then(edit("ann", 8))
  run withoutVoidedVotesTest = editAfterVote(VoidedVotes).then(ranByW1).expect(not(promise3))
  run withVoidedVotesTest = editAfterVote(Nothing).expect(isPending)

  // The replica lacks a write, with its intent and its result.
  run lostWrite(removed: Safeguard, canReconcile: bool): bool =
    start(removed, false, canReconcile).then(claim("w1")).then(go("w1")).then(go("w1")).then(send("w1"))
      .then(crash("w1")).then(failOver).then(claim("w2"))
  run withoutNoticingTest =
    lostWrite(Noticing, false).then(2.reps(_ => go("w2"))).then(send("w2")).expect(not(promise2))
  run withNoticingTest = lostWrite(Nothing, false).then(2.reps(_ => go("w2"))).expect(isPending)

  // After the loss the model asks for 8 instead of 9, and `reconcile` finds no write of 8.
  run otherArguments(removed: Safeguard): bool = lostWrite(removed, true).then(2.reps(_ => advance("w2", 8)))
  run withoutDistrustOfNewCallsTest = otherArguments(DistrustOfNewCalls).then(send("w2")).expect(not(promise2))
  run withDistrustOfNewCallsTest = otherArguments(Nothing).expect(isPending)

  // The replica has the question about 9, and lacks the edit to 8 and its write. Both people then approve 9.
  run lostEdit(removed: Safeguard): bool =
    asked(removed).then(replicate).then(edit("ann", 8)).then(approve("ben", 8)).then(ranByW1).then(failOver)
      .then(approve("ann", 9)).then(approve("ben", 9)).then(claim("w2")).then(go("w2"))
  run withoutDistrustOfEditsTest = lostEdit(DistrustOfEdits).then(send("w2")).expect(not(promise2))
  run withDistrustOfEditsTest = lostEdit(Nothing).expect(isPending)

  // The replica lacks w1's claim, so w2 gets the same attempt number. `reconcile` lets it make the call.
  run sameAttempt(removed: Safeguard): bool =
    start(removed, false, true).then(claim("w1")).then(go("w1")).then(crash("w1")).then(takeOver).then(replicate)
      .then(claim("w1")).then(failOver).then(claim("w2")).then(go("w2")).then(send("w2"))
  run withoutEpochInFenceTest = sameAttempt(EpochInFence).then(go("w1")).then(send("w1")).expect(not(promise2))
  run withEpochInFenceTest = sameAttempt(Nothing).then(go("w1").fail())
}
