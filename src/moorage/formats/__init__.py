"""The shapes that agents, the proxy and the SDK adapters share, and the kinds of file that agents write."""
