"""Places that array results go."""
