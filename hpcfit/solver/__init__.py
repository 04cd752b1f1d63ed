"""Node and Job to Plan, with no I/O."""
