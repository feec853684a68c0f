"""Everything that depends on the operating system: locks, processes, durable files, services and paths."""
