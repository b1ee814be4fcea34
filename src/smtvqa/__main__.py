from smtvqa.cli.main import main

main()
