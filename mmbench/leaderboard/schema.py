"""The tables as they are today. Any change needs a migration, and `REVISION` moved to it."""

import sqlalchemy as sa

REVISION = "0003"

metadata = sa.MetaData()

protocols = sa.Table(
    "protocols",
    metadata,
    sa.Column("key", sa.Text, primary_key=True),
    sa.Column("task", sa.Text, nullable=False, index=True),
    sa.Column("family", sa.Text, nullable=False),
    sa.Column("version", sa.Integer, nullable=False),
    sa.Column("identity", sa.JSON, nullable=False),
    sa.Column("main_metric", sa.Text, nullable=False),
    sa.Column("n", sa.Integer, nullable=False),
    sa.Column("counts", sa.JSON, nullable=False),
    sa.Column("synthetic", sa.Boolean, nullable=False),
    sa.Column("partial", sa.Boolean, nullable=False),
    sa.Column("deviations", sa.JSON, nullable=False),
    sa.Column("held_out", sa.JSON, nullable=False),
    sa.Column("examples", sa.JSON, nullable=False),
)

entries = sa.Table(
    "entries",
    metadata,
    sa.Column("id", sa.Integer, primary_key=True),
    sa.Column("key", sa.Text, nullable=False, unique=True),
    sa.Column("protocol", sa.Text, sa.ForeignKey("protocols.key"), nullable=False, index=True),
    sa.Column("method", sa.Text, nullable=False),
    sa.Column("conditions", sa.JSON, nullable=False),
    sa.Column("options", sa.JSON, nullable=False),
    sa.Column("changed", sa.JSON, nullable=False),
    sa.Column("source_hash", sa.Text, nullable=False),
    sa.Column("engine_version", sa.Integer, nullable=False),
    sa.Column("deterministic", sa.Boolean, nullable=False),
    sa.Column("created", sa.Text, nullable=False, server_default=""),
    sa.Column("stamp", sa.Text, nullable=False, server_default=""),  # set anew whenever its runs change
    sa.Column("tags", sa.JSON, nullable=False, server_default="[]"),
)

runs = sa.Table(
    "runs",
    metadata,
    sa.Column("id", sa.Integer, primary_key=True),
    sa.Column("entry", sa.Text, sa.ForeignKey("entries.key"), nullable=False),
    sa.Column("seed", sa.Integer, nullable=False),
    sa.Column("diagnostics", sa.JSON, nullable=False),
    sa.Column("details", sa.JSON, nullable=False),
    sa.UniqueConstraint("entry", "seed"),
)

scores = sa.Table(
    "scores",
    metadata,
    sa.Column("id", sa.Integer, primary_key=True),
    sa.Column("run", sa.Integer, sa.ForeignKey("runs.id", ondelete="CASCADE"), nullable=False),
    sa.Column("metric", sa.Text, nullable=False),
    sa.Column("examples", sa.Text, nullable=False),
    sa.Column("reducer", sa.Text, nullable=False),
    sa.Column("value", sa.Float),  # NULL if it is undefined
    sa.Column("per_example", sa.LargeBinary, nullable=False),  # little-endian float64, zlib-compressed
    sa.Column("width", sa.Integer, nullable=False, server_default="1"),  # values for each example
    sa.UniqueConstraint("run", "metric"),
)

# Intervals, verdicts and ranks. All of it can be computed again from the tables above.
derived = sa.Table(
    "derived",
    metadata,
    sa.Column("protocol", sa.Text, sa.ForeignKey("protocols.key", ondelete="CASCADE"), primary_key=True),
    sa.Column("name", sa.Text, primary_key=True),
    sa.Column("stamp", sa.Text, nullable=False),
    sa.Column("value", sa.Text, nullable=False),
)
