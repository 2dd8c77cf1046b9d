from smallhours.cli import main

main()
