"""What holds a result to account: --expect, --verify and --baseline."""
