"""The keyed state store, its serialization and its migrations."""
