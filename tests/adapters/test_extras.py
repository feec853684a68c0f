"""What an adapter says when its SDK is not installed."""

import importlib
import sys

import pytest


def test_the_hint_for_a_missing_sdk_needs_no_checkout(monkeypatch):
    monkeypatch.setitem(sys.modules, "claude_agent_sdk", None)
    monkeypatch.delitem(sys.modules, "moorage.adapters.claude_agent", raising=False)
    with pytest.raises(ImportError) as raised:
        importlib.import_module("moorage.adapters.claude_agent")
    assert "pip install 'moorage[claude-agent] @ git+REPOSITORY_URL'" in str(raised.value)
