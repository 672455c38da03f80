"""`python -m dgw_interp` is the `dgw-interp` command."""

from dgw_interp.cli.app import main

if __name__ == "__main__":
    main()
