"""The entry point for `python -m evhdr_training` and `torchrun -m evhdr_training`."""

from evhdr_training.cli import main

if __name__ == "__main__":
    main()
