"""`--by` and `unique`. Each chunk is sorted by key, so that a group's items are neighbours and keep their order."""
