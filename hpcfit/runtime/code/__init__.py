"""Which version of the user's code runs: recording it, and importing it from a snapshot."""
