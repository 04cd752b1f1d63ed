"""`python -m hpcfit`."""

from hpcfit.cli.main import main

main(prog_name="hpcfit")
