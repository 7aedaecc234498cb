from dpctl.cli.entry import main

main()
