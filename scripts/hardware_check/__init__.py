"""The checks that scripts/hardware-check runs. They use only Python's standard library."""
