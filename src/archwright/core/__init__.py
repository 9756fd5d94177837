"""What every stage shares: findings, errors, files, subprocesses and progress."""
