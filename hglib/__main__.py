from hglib.cli import main

main()
