"""Giving each rank its CPUs, and checking that the ranks form one training."""
