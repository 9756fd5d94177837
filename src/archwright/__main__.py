"""`python -m archwright`."""

from archwright.cli.main import main

main()
