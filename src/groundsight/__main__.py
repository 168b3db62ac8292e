"""`python -m groundsight`."""

from groundsight.cli import main

if __name__ == "__main__":
    main()
