from wheelfix.cli import main

main()
