"""Adapters that put Moorage behind agent SDKs' session interfaces: one module and one extra for each SDK."""
