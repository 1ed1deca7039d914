"""What is allowed, and how a mistake is worded. Both the run time and the mypy plugin call this."""
