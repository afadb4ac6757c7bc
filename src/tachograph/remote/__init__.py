"""What answers for tacho on a target: it comes in the bundle, and needs only Python 3.9."""
