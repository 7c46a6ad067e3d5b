"""An example may hold several values, such as a prediction and its label, and a score may be undefined."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    with op.batch_alter_table("scores") as table:
        table.alter_column("value", existing_type=sa.Float, nullable=True)
        table.add_column(sa.Column("width", sa.Integer, nullable=False, server_default="1"))
