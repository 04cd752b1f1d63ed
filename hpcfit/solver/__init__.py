"""The solver, which turns a Node and a Job into a Plan without doing any I/O."""
