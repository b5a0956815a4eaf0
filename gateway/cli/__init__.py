"""The `qualm` command. Each module holds one command and imports what it needs only when it runs."""
