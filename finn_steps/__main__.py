import sys

from finn_steps.cli import main

if __name__ == "__main__":
    sys.exit(main())
