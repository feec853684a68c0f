"""The recording proxy. `forwarding` passes bytes on; a process of its own, `recorder`, reads and keeps them."""
