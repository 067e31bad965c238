"""Alembic's entry point. `app.models.migrate` supplies the connection and owns the transaction."""

from alembic import context

from app.models.orm import Base

context.configure(
    connection=context.config.attributes["connection"],
    target_metadata=Base.metadata,
    render_as_batch=True,
)
with context.begin_transaction():
    context.run_migrations()
