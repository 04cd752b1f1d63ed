"""The hooks in torch. Its private names appear in this folder alone."""
