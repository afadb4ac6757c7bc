"""What every other package may use: errors, units, messages to the user, retries and rate limits."""
