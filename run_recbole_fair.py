"""The same program as the installed `recbole-fair` command."""

from recbole_fair.cli.main import main

if __name__ == "__main__":
    raise SystemExit(main())
