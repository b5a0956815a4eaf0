"""The first schema. A new database gets the newest tables straight from schema.py, so there is nothing to do."""

revision = "0001"
down_revision = None


def upgrade() -> None:
    pass
