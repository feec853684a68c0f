"""A session in brief: its prompts, final answers, files and commands, each with its seq. No model is involved."""
