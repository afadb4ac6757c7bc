"""The on-disk format of a run: its writers, readers and queries (docs/record.md)."""
