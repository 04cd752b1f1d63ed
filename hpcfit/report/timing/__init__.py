"""Where a job's time went: its parts, its hangs and its attempts."""
