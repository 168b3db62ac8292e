"""HTML reports: report.html of `evaluate` and funnel.html of `filter`."""
