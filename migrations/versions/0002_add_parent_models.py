"""Record the parent model of an adaptation job and of an adapted model."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    for table_name in ("jobs", "models"):
        op.add_column(table_name, sa.Column("parent_id", sa.String(), nullable=True))
        op.create_index(f"ix_{table_name}_parent_id", table_name, ["parent_id"])
