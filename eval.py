"""The `potrf` command, from a checkout: `python eval.py --help`."""

from potrf.harness.cli import main

if __name__ == "__main__":
    main()
