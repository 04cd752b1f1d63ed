"""The Node, Job and Plan models, and the code that reads and writes their files."""
