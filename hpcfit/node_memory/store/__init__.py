"""The node's store of decoded files, which all processes of a job share.

It is a few files in RAM. They are opened for one operation at a time and never mapped, so no
process can get a SIGBUS, carry a descriptor over a fork, or keep memory that has been given back.
"""
