"""Where the time went, from the stacks, the collectives and the steps of every node."""
