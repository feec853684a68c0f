"""One SQL script for each format of the store. In order, they create the tables that docs/storage.md lists."""
