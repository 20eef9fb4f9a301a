from h2ce.cli.app import main

main()
