"""A measure is a function from the lab to rows of the report."""

from benchmarks.measures import (
    capacity,
    chats,
    http,
    operations,
    remote,
    scale,
    starting,
    throughput,
    workers,
    workflows,
)

MEASURES = {
    "r": remote.r,
    "w": throughput.w,
    "workflow": workflows.workflow,
    "waking": workflows.waking,
    "long": scale.long,
    "capacity": capacity.capacity,
    "parked": scale.parked,
    "http": http.http,
    "approval": http.approval,
    "chats": chats.chats,
    "history": scale.history,
    "search": operations.search,
    "indexes": operations.indexes,
    "batch": operations.batch,
    "crowd": workers.crowd,
    "workers": workers.two_workers,
    "sqlite": throughput.sqlite,
    "start": starting.start,
    "profile": remote.profile,
    "memory": workers.memory,
}
