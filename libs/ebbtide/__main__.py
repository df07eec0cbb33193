from ebbtide.cli.main import main

main()
