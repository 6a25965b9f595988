"""Breaks Perdure on purpose, inside one process, to show that the audit notices. The product has no such switch."""

from sqlalchemy import BigInteger, Integer, bindparam

from perdure.db.database import Database
from perdure.runs import commits, single_statements
from perdure.runs.rows import THIS_RUN
from perdure.worker.slot import Slot

_FENCE = "status = 'running' AND attempt = $3 AND revision = $4"


def switch_off_the_fence():
    """A worker that has lost a run goes on with it, and the database accepts its commits."""
    statements = {name: getattr(single_statements, name) for name in ("STEPS", "FINISH")}
    if not all(_FENCE in sql for sql in statements.values()) or not {"check", "stop"} <= vars(Slot).keys():
        raise RuntimeError("the fence has changed: bring tests/chaos/unfence.py up to date")
    # The statements still take the attempt and the revision, but any will do.
    for name, sql in statements.items():
        setattr(single_statements, name, sql.replace(_FENCE, "$3::int >= 0 AND $4::int >= 0"))
    unfenced = commits._FENCED._generate()
    unfenced._where_criteria = ()
    any_attempt = (bindparam(name, type_=Integer) >= 0 for name in ("of_attempt", "of_revision"))
    any_attempt = (*any_attempt, bindparam("of_epoch", type_=BigInteger) >= 0)
    commits._FENCED = unfenced.where(commits.runs.c.tenant == bindparam("of_tenant"), THIS_RUN, *any_attempt)
    Slot.check = lambda slot: None  # the worker's check of its own lease, before each call
    Slot.stop = lambda slot: None  # how its audit, and a lapsed lease, end a run that is no longer its own


def switch_off_noticing():
    """The process never inspects its database, so it goes on after a failover as if nothing had been lost."""
    if "inspect" not in vars(Database):
        raise RuntimeError("the noticing of a failover has changed: bring tests/chaos/unfence.py up to date")

    async def inspect(database):
        return database.epochs.current

    Database.inspect = inspect
