"""The database layer: ORM models, engine and migrations."""
