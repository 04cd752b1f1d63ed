"""The hooks in torch. Most uses of its private names are kept in this folder."""
