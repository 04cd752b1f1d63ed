"""Running a pipeline's fixed first steps once per node, and keeping their result in the store."""
