from memwatchdog.cli import main

main(prog_name="memwatchdog")
