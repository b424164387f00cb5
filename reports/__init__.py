"""What happened: records, summaries and pages. Works without torch."""
