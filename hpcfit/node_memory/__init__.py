"""The job's folders in a node's RAM, their locks and budget, and the store of decoded files."""
