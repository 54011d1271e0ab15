"""The last step of a fit, the report: `Fit`, its summary, its notes and its stored form."""
