"""Read-only questions about history: sessions, search, cost and statistics."""
