"""`python eval.py ARGS` is `kh eval ARGS`."""

import sys

from harness.cli.main import main

if __name__ == "__main__":
    main(["eval", *sys.argv[1:]])
