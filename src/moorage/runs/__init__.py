"""Runs, which are agents in tmux: their records, panes and worktrees. `docs/runs.md` gives the rules."""
