from robcaps.cli.main import main

main(prog_name="robcaps")
