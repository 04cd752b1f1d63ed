"""Reading the outputs of the programs that describe a node, with a file for each."""
