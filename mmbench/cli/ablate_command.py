from mmbench.cli.running import running_command

command = running_command("ablate", "Run a method beside all its controls, and show their diagnostics.", with_arms=True)
