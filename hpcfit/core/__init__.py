"""Units, CPU lists, topology and the rules that divide cores. Standard library only."""
