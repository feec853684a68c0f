"""The recording proxy. `forwarder` relays requests, and `recorder`, a separate process, parses and stores them."""
