"""An entry has an age and tags, which are exported with it, and a stamp by which derived figures are kept."""

from datetime import UTC, datetime, timedelta

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    op.add_column("entries", sa.Column("created", sa.Text, nullable=False, server_default=""))
    op.add_column("entries", sa.Column("stamp", sa.Text, nullable=False, server_default=""))
    op.add_column("entries", sa.Column("tags", sa.JSON, nullable=False, server_default="[]"))
    op.create_table(
        "derived",
        sa.Column("protocol", sa.Text, sa.ForeignKey("protocols.key", ondelete="CASCADE"), primary_key=True),
        sa.Column("name", sa.Text, primary_key=True),
        sa.Column("stamp", sa.Text, nullable=False),
        sa.Column("value", sa.Text, nullable=False),
    )
    connection, latest = op.get_bind(), datetime(2000, 1, 1, tzinfo=UTC)
    first_runs = "SELECT id, (SELECT min(json_extract(details, '$.finished')) FROM runs WHERE entry = key) FROM entries"
    # Entries were ordered by their ids, and keep that order whatever the clocks said.
    for number, finished in sorted(map(tuple, connection.exec_driver_sql(first_runs))):
        latest = max(latest + timedelta(microseconds=1), datetime.fromisoformat(finished) if finished else latest)
        created = latest.isoformat(timespec="microseconds")
        connection.exec_driver_sql("UPDATE entries SET created = ? WHERE id = ?", (created, number))
