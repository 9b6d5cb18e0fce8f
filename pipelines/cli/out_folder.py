from shapeline.components.lib.scoring.target import check_out_folder as check_out_folder  # ALIAS
