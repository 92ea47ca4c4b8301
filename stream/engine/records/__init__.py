"""The record fields, and the builders of single records and of tables of records."""
