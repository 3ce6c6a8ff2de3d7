"""Entry point of `python -m rtcontrol`."""

from rtcontrol.cli.main import main

if __name__ == "__main__":
    main()
