"""One SQL script for each format of the store. Run in order, they make today's tables; docs/storage.md lists those."""
