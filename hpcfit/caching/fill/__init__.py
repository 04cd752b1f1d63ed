"""Computing a dataset's samples in forked processes, to fill its cache."""
