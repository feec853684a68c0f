"""The operations on history. Every interface calls these, and holds no logic of its own."""
