"""The hooks of boost's `decode` part in libraries that only read files."""
