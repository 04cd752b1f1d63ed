"""Node, Job and Plan, and the files that hold them."""
