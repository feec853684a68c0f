"""Write a new session for an agent from a stored one: a handoff to another agent, or a repaired copy."""
