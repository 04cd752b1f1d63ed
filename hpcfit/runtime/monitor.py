"""Sampling a node's use while the job runs."""


def main() -> int:
    return 0
