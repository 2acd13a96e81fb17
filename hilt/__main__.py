from hilt.cli.main import main

main()
