from mmbench.cli.running import running_command

command = running_command(
    "eval", "Train and score methods on a task. Runs that are already stored are not repeated.", with_arms=False
)
