from triton_repro.cli.main import main

main()
