"""`python -m beliefkit` is the command."""

from beliefkit.cli import main

if __name__ == "__main__":
    main()
