"""`python -m filtrun`."""

from filtrun.cli.app import main

main()
