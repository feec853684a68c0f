"""`moorage serve`, and the service that runs it."""
