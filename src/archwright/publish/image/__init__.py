"""OCI images, made without a daemon and without running the target's code."""
