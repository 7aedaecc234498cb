from dpctl.cli.main import main

main()
