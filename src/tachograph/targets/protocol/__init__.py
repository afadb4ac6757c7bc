"""What passes between tacho and a target: the bundle, messages, files and the record's copy."""
