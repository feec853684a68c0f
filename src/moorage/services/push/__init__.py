"""Copy sessions to a team's store, and erase the copies when their originals are erased."""
