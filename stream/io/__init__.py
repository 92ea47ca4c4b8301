"""Reading events from files and tables, and writing records and states."""
