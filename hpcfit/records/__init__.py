"""A job's inputs and outputs: typed records, file names and environment variables."""
