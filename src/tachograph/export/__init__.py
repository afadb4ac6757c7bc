"""A record in the formats of other tools."""
