"""The HTTP server behind `moorage serve`, and its background jobs."""
