"""The rules, which turn the analysis of a record into a verdict. Sentences are written last."""
