"""`hpcfit env`, which gives the user's own script the features of a generated one."""
