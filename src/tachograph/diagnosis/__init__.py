"""A pure function from a record to a verdict, one rule a file."""
