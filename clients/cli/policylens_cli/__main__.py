from policylens_cli.main import main

main()
