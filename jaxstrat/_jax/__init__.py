"""Every use of a part of JAX that may change. Each file says what would let it go."""
