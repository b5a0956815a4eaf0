"""Alembic's entry point. `Database.open` hands it a connection that already holds the lock."""

from alembic import context

from gateway.audit import schema

context.configure(
    connection=context.config.attributes["connection"],
    target_metadata=schema.metadata,
    version_table=schema.version.name,
)
context.run_migrations()
