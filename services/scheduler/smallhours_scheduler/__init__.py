"""The scheduler: owns schedule rows and sweeps them."""
