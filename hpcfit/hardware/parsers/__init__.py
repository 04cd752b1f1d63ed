"""Parsers for the outputs of the programs that describe a node, with one module for each."""
