"""The `robcaps` command. Torch is imported only inside the commands that compute."""
