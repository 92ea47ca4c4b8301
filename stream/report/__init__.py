"""Charts of records, distributions and comparisons: as one HTML file, or with matplotlib."""

from stream.report.reports import Report, get_required_fields, html, write

__all__ = ["Report", "get_required_fields", "html", "write"]
