from tachograph.cli.main import main

main()
