"""The epochs of the database. A new one begins when it is promoted or restored, so these rows have no tenant."""

from sqlalchemy import BigInteger, Boolean, Column, Table, Text, UniqueConstraint

from perdure.db.columns import Timestamp, metadata

epochs = Table(
    "perdure_epochs",
    metadata,
    Column("number", BigInteger, primary_key=True, autoincrement=False),
    Column("previous", BigInteger, nullable=False),
    Column("cause", Text, nullable=False),
    Column("began_at", Timestamp, nullable=False),
    Column("last_loss", BigInteger, nullable=False),  # the latest epoch before which commits may be missing, or 0
    Column("identity", Text, nullable=False),
    Column("timeline", BigInteger, nullable=False),
    # The rest change while the epoch lasts.
    Column("server_start", Text, nullable=False),
    Column("server_seen_at", Timestamp),  # when a process first saw that the server had restarted
    Column("is_synchronous", Boolean, nullable=False),
    Column("intents", BigInteger, nullable=False),  # only SQLite counts them
    UniqueConstraint("previous", name="perdure_epochs_chain"),  # of the processes that notice a change, one records it
)
