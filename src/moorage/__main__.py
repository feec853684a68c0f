from moorage.cli import main_and_end_process

main_and_end_process()
