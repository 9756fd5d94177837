"""Makes the environment that a wheel runs in, and runs programs in it for either CPU."""
