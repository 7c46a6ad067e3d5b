from mmbench.cli import main

main(prog_name="mmbench")
