"""History for agents, over the Model Context Protocol: it only reads, and masks what it hands out."""
