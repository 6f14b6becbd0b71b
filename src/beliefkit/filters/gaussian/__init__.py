"""What the Gaussian filters share: the driver, its kernels and their state."""
