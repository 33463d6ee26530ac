from mirach.cli import main

main(prog_name="mirach")
